#include "legalise/half_constants.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace opcast {
namespace {

constexpr double kLargest = 65504;
constexpr double kSmallest = 0x1p-24;
// Below kLargest, so that an infinity still compares as larger than any finite mask.
constexpr double kHuge = 60000;

double fitted(double x, bool is_alone) {
  if (std::abs(x) > kLargest) return std::copysign(std::isinf(x) ? kLargest : kHuge, x);
  // A lone tiny number is there to keep a divisor from 0. Among others it is just a small weight.
  return is_alone && x != 0 && std::abs(x) < kSmallest ? std::copysign(kSmallest, x) : x;
}

bool takes_weights(Op op) {
  return op == Op::Conv || op == Op::ConvTranspose || op == Op::Gemm || op == Op::MatMul ||
         op == Op::RNN || op == Op::GRU || op == Op::LSTM || op == Op::QuantizeLinear ||
         op == Op::DequantizeLinear;
}

// A large negative number is a mask, but a large positive one in arithmetic is meant as it stands.
bool changes_arithmetic(const Floats& values, const Node& user) {
  return !has_trait(user.op, kCopies) &&
         std::ranges::any_of(values, [](double x) { return x > kLargest && !std::isinf(x); });
}

}  // namespace

std::optional<Reach> float16_reach(Op op) {
  if (op == Op::Exp || op == Op::Softplus || op == Op::Mish) return Reach{-24, std::nullopt};
  if (op == Op::Atan) return Reach{-2048, 2048};
  return std::nullopt;
}

void fit_constants_to_float16(Graph& graph, const Target& target, Diagnostics& diagnostics) {
  constexpr int64_t kMostToRead = 1 << 22;
  std::vector<std::pair<Node*, Tensor>> replacements;
  for_each_node(graph.body, [&](const Node& user) {
    for (const Value x : takes_weights(user.op) ? Values() : user.inputs) {
      const Attribute* value = x && x->producer ? x->producer->attributes.find("value") : nullptr;
      if (value == nullptr || value->kind() != Attribute::Kind::Tensor) continue;
      const Tensor& tensor = value->as_tensor();
      if (!is_float(tensor.dtype()) || tensor.numel() > kMostToRead) continue;
      const Floats values = tensor.floats();
      Floats changed = values;
      for (double& element : changed) element = fitted(element, values.size() == 1);
      if (changed == values) continue;
      replacements.emplace_back(x->producer,
                                Tensor::from_floats(tensor.dtype(), tensor.shape(), changed));
      if (!changes_arithmetic(values, user)) continue;
      diagnostics.note(NoteKind::Overflow,
                       cat("the target ", target.name, " computes in float16, which cannot hold ",
                           std::ranges::max(values)),
                       user.origin);
    }
  });
  for (const auto& [node, tensor] : replacements) node->attributes.set("value", tensor);
}

}  // namespace opcast
