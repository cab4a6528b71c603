#include "frontends/exported/pt2_repairs.h"

#include <algorithm>
#include <set>
#include <string>

namespace opcast {
namespace {

using Names = std::set<std::string>;

bool mentions(const ExportedArgument& argument, const Names& names) {
  if (argument.kind == ExportedArgument::Kind::Name) return names.contains(argument.text);
  return std::ranges::any_of(argument.items,
                             [&](const auto& item) { return mentions(item, names); });
}

// The result of these has the same shape with the extra axis and without it.
bool sets_its_own_rank(const std::string& op) {
  return op == "aten::view" || op == "aten::reshape" || op == "aten::_unsafe_view" ||
         op == "aten::squeeze";
}

// It starts out before the batch and the features, and few ops move it.
void drop_axis(ExportedValue& value, Names& repaired) {
  for (ExportedValue& item : value.items) drop_axis(item, repaired);
  Dims& shape = value.type.shape;
  if (value.kind != ExportedValue::Kind::Tensor || shape.size() < 3) return;
  const auto axis = shape.end()[-3] == 1 ? shape.end() - 3 : std::ranges::find(shape, Dim(1));
  if (axis == shape.end()) return;
  shape.erase(axis);
  value.example_strides.clear();
  repaired.insert(value.name);
}

}  // namespace

void drop_phantom_lstm_axes(ExportedGraph& graph) {
  Names repaired;
  for (ExportedCall& call : graph.calls) {
    const bool is_lstm = call.op == "aten::lstm.input";
    const auto is_repaired = [&](const auto& argument) {
      return mentions(argument.second, repaired);
    };
    const bool inherits = !is_lstm && !repaired.empty() && !sets_its_own_rank(call.op) &&
                          std::ranges::any_of(call.arguments, is_repaired);
    for (ExportedValue& result : call.results) {
      if (inherits || (is_lstm && result.type.shape.size() == 4)) drop_axis(result, repaired);
    }
  }
}

}  // namespace opcast
