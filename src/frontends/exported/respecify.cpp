#include "frontends/exported/respecify.h"

#include <algorithm>
#include <map>

#include "symbolic/polynomial.h"

namespace opcast {
namespace {

struct Axis {
  std::string place;  // for messages
  Dim* size;
  AxisSpec spec;
};

using Substitution = std::map<std::string, Dim>;

Dim resize(const Substitution& substitution, const Dim& dim) {
  return substitute(dim, [&](const Dim& symbol) {
    const auto found = substitution.find(*symbol.symbol_name());
    return found == substitution.end() ? symbol : found->second;
  });
}

// Capture's sizes may rest on the example, which the specs have left behind. Those that are not
// static stay only as hints of rank, and as types for the calls that are left to PyTorch.
void resize(const Substitution& substitution, ExportedValue& value) {
  for (Dim& dim : value.type.shape) {
    const Dim replaced = resize(substitution, dim);
    const bool is_safe = dim.is_static() || dim.symbol_name() != nullptr || !replaced.is_static();
    dim = is_safe ? replaced : Dim::symbol("?");
  }
  for (ExportedValue& item : value.items) resize(substitution, item);
}

void resize(const Substitution& substitution, std::vector<ExportedCall>& calls) {
  for (ExportedCall& call : calls) {
    for (ExportedValue& result : call.results) resize(substitution, result);
    for (auto& [name, argument] : call.arguments) {
      if (!argument.graph) continue;
      auto body = std::make_shared<ExportedGraph>(*argument.graph);
      resize(substitution, body->calls);
      argument.graph = std::move(body);
    }
  }
}

std::vector<Axis> match_axes(ExportedProgram& program, const std::vector<InputSpec>& specs) {
  std::vector<size_t> positions;
  Strings described;
  for (size_t i = 0; i < program.inputs.size(); ++i) {
    if (program.inputs[i].kind != ExportedInput::Kind::User ||
        program.graph.inputs[i].kind == ExportedValue::Kind::None)
      continue;
    positions.push_back(i);
    const bool is_tensor = program.graph.inputs[i].kind == ExportedValue::Kind::Tensor;
    described.push_back(cat(printable(program.inputs[i].name), ":",
                            is_tensor ? to_string(program.graph.inputs[i].type) : "int"));
  }
  if (positions.size() != specs.size()) {
    throw UsageError(cat("there are ", specs.size(), " input specs, and the model has ",
                         positions.size(), " inputs: ", join(described, " ")));
  }
  std::vector<Axis> axes;
  for (size_t i = 0; i < specs.size(); ++i) {
    const InputSpec& spec = specs[i];
    ExportedValue& value = program.graph.inputs[positions[i]];
    std::string& name = program.inputs[positions[i]].name;
    const bool is_tensor = value.kind == ExportedValue::Kind::Tensor;
    if (is_tensor != (spec.kind == InputSpec::Kind::Tensor) || spec.fixed ||
        (is_tensor && (spec.dtype.value_or(value.type.dtype) != value.type.dtype ||
                       spec.axes.size() != value.type.shape.size()))) {
      throw UsageError(cat("the spec ", printable(to_string(spec)), " does not fit the input ",
                           described[i], ", whose dtype and rank were fixed when it was exported"));
    }
    if (!spec.name.empty()) name = spec.name;
    for (size_t axis = 0; axis < spec.axes.size(); ++axis) {
      axes.push_back({cat("axis ", axis, " of ", name), &value.type.shape[axis], spec.axes[axis]});
    }
  }
  return axes;
}

[[noreturn]] void refuse(const Axis& axis, const std::string& reason) {
  throw UnsupportedError(
      {{nullptr, "", cat(axis.place, " ", reason),
        "export the model again with dynamic_shapes that allow it, or change the spec"}});
}

// One symbol for each word, within the range of every axis that has the word.
std::map<std::string, Dim> name_axes(const std::vector<Axis>& axes) {
  std::map<std::string, Interval> ranges;
  for (const Axis& axis : axes) {
    if (axis.spec.size) continue;
    if (axis.size->is_static())
      refuse(axis, cat("cannot be dynamic: it was fixed at ", *axis.size,
                       " when the model was exported"));
    if (axis.spec.name.empty()) continue;
    Interval& range = ranges[axis.spec.name];
    range = {std::max({range.low, axis.size->range().low, int64_t{0}}),
             std::min(range.high, axis.size->range().high)};
    if (range.low > range.high)
      refuse(axis, cat("shares no size with the other axes named ", axis.spec.name));
  }
  std::map<std::string, Dim> symbols;
  for (const auto& [name, range] : ranges) symbols.emplace(name, Dim::symbol(name, range));
  return symbols;
}

// Makes `size`, which is k*s + c, equal to `wanted`, unless s has a value already.
void solve(const Dim& size, const Dim& wanted, Substitution& substitution) {
  const std::vector<Term> terms = terms_of(size);
  if (size.is_static() || terms.back().factors.size() != 1 ||
      terms.back().factors[0]->kind != Atom::Kind::Symbol)
    return;
  const Dim constant = size - from_terms({terms.back()});
  if (constant.is_static())
    substitution.emplace(terms.back().factors[0]->name,
                         floor_div(wanted - constant, terms.back().coefficient));
}

}  // namespace

ExportedProgram respecify(ExportedProgram program, const std::vector<InputSpec>& specs) {
  std::vector<Axis> axes = match_axes(program, specs);
  const std::map<std::string, Dim> words = name_axes(axes);
  std::erase_if(axes, [](const Axis& axis) { return !axis.spec.size && axis.spec.name.empty(); });
  std::ranges::stable_partition(
      axes, [](const Axis& axis) { return axis.size->symbol_name() != nullptr; });
  const auto wanted = [&](const Axis& axis) {
    return axis.spec.size ? Dim(*axis.spec.size) : words.at(axis.spec.name);
  };

  Substitution substitution;
  for (const Axis& axis : axes) solve(*axis.size, wanted(axis), substitution);
  for (const Axis& axis : axes) {
    const Dim size = resize(substitution, *axis.size);
    const bool is_derived =
        !size.is_static() && axis.size->symbol_name() == nullptr && !axis.spec.size;
    if (size != wanted(axis) && !is_derived)
      refuse(axis, cat("cannot be ", wanted(axis), ": the exported model needs it to be ", size));
    if (known_lt(size, axis.size->range().low) || known_lt(axis.size->range().high, size)) {
      refuse(axis, cat("cannot be ", size, ": it was exported for sizes from ",
                       axis.size->range().low, " to ", axis.size->range().high));
    }
  }
  for (ExportedValue& input : program.graph.inputs) {
    for (Dim& dim : input.type.shape) dim = resize(substitution, dim);
  }
  for (const Axis& axis : axes) {
    const bool defines_word =
        axis.size->symbols() == wanted(axis).symbols() &&
        std::ranges::none_of(axes, [&](const Axis& other) { return *other.size == wanted(axis); });
    if (defines_word) *axis.size = wanted(axis);
  }
  resize(substitution, program.graph.calls);
  return program;
}

}  // namespace opcast
