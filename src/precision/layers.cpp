#include "precision/layers.h"

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "builder/ops.h"
#include "precision/kept_modules.h"
#include "precision/weight_facts.h"
#include "tensor/elements.h"

namespace opcast {
namespace {

using Kind = Layer::Kind;

bool is_plain_float(DType dtype) { return dtype == DType::F32 || is_half(dtype); }

// The constant that `x` is, or is a cast of.
Value weight_behind(Value x) {
  if (!x || !is_plain_float(x.dtype())) return {};
  if (const Node* cast = x.produced_by(Op::Cast)) x = cast->input(0);
  return x.constant() != nullptr && is_plain_float(x.dtype()) && x.rank() >= 2 ? x : Value();
}

struct Role {
  Kind kind;
  int64_t channel_axis;
};

std::optional<Role> role_of(const Node& node, size_t operand, int64_t rank) {
  const auto role_if = [](bool applies, Kind kind, int64_t axis) {
    return applies ? std::optional(Role{kind, axis}) : std::nullopt;
  };
  switch (node.op) {
    case Op::MatMul:
      if (operand == 0) return Role{Kind::Other, rank - 2};
      return Role{rank == 2 ? Kind::Product : Kind::Other, rank - 1};
    case Op::Gemm:
      return role_if(operand == 1, Kind::Product, node.attributes.int_or("transB", 0) != 0 ? 0 : 1);
    case Op::Gather:
      return role_if(wrap_axis(node.attributes.int_or("axis", 0), rank) == 0,
                     rank == 2 ? Kind::Table : Kind::Other, 0);
    case Op::Conv:
    case Op::ConvTranspose:
      return role_if(operand == 1, Kind::Convolution, node.op == Op::Conv ? 0 : 1);
    case Op::RNN:
    case Op::GRU:
    case Op::LSTM:
      return role_if(operand == 1 || operand == 2, Kind::Other, 1);
    case Op::Einsum:
      return Role{Kind::Other, 0};
    default:
      return std::nullopt;
  }
}

// An archive may hold a tied weight twice.
bool same_contents(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape() || a.dtype() != b.dtype()) return false;
  std::vector<std::byte> left, right;
  for (int64_t first = 0, count = 8; first < a.numel(); first += count) {
    count = std::min({count * 8, int64_t{1} << 20, a.numel() - first});
    left.resize(static_cast<size_t>(count) * byte_size(a.dtype()));
    right.resize(left.size());
    a.read(first, count, left.data());
    b.read(first, count, right.data());
    if (left != right) return false;
  }
  b.elements().verify();
  return true;
}

void join_copies_of_tables(std::vector<Weight>& weights) {
  for (Weight& table : weights) {
    if (!table.has_only(Kind::Table)) continue;
    for (Weight& other : weights) {
      if (!other.has(Kind::Product) || !same_contents(other.matrix, table.matrix)) continue;
      other.layers.insert(other.layers.end(), table.layers.begin(), table.layers.end());
      table.layers.clear();
      break;
    }
  }
  std::erase_if(weights, [](const Weight& weight) { return weight.layers.empty(); });
}

class Finder {
 public:
  explicit Finder(const WeightSearch& search) : search_(search) {}

  void visit(const Node& node) {
    // The users of a cast stand for it.
    if (node.op == Op::Cast && weight_behind(node.output())) return;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Value weight = weight_behind(node.inputs[i]);
      if (!weight) continue;
      const std::optional<Role> role = role_of(node, i, weight.rank());
      // A table that the model computes, as of positions or a filter bank, is no learned weight.
      const bool is_learned = !weight->name.empty() || !weight.constant()->elements().is_computed();
      if (role && is_learned && weight.constant()->numel() >= search_.fewest_elements &&
          !is_kept(node, search_.kept_modules)) {
        add(node, i, weight, *role);
      } else {
        needed_in_floats_.insert(storage_key(*weight.constant()));
      }
    }
  }

  std::vector<Weight> weights() && {
    std::erase_if(weights_, [&](const Weight& weight) {
      const Layer& first = weight.layers.front();
      const Value constant = weight_behind(first.node->inputs[first.operand]);
      return needed_in_floats_.contains(storage_key(*constant.constant()));
    });
    join_copies_of_tables(weights_);
    return std::move(weights_);
  }

 private:
  void add(const Node& node, size_t operand, Value weight, Role role) {
    const Tensor& tensor = *weight.constant();
    Layer layer = {&node, role.kind, operand, tensor.shape(), axis_range(0, tensor.rank())};
    Ints& order = layer.order;
    std::rotate(order.begin(), order.begin() + role.channel_axis,
                order.begin() + role.channel_axis + 1);
    if (node.op == Op::Conv && search_.channels_last) {
      std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    }
    const int64_t rows = tensor.shape()[static_cast<size_t>(role.channel_axis)];
    const Tensor matrix = tensor.permuted(order).reshaped({rows, tensor.numel() / rows});
    // Only products and tables can share a form.
    if (role.kind == Kind::Product || role.kind == Kind::Table) {
      for (auto [at, end] = places_.equal_range(matrix.hash()); at != end; ++at) {
        Weight& known = weights_[at->second];
        if (known.matrix.same_as(matrix)) return known.layers.push_back(std::move(layer));
      }
      places_.emplace(matrix.hash(), weights_.size());
    }
    weights_.push_back({weight->name.empty() ? "weight" : weight->name, matrix, {layer}});
  }

  const WeightSearch& search_;
  std::vector<Weight> weights_;
  std::unordered_multimap<size_t, size_t> places_;  // in `weights_`, by the matrix's hash
  std::unordered_set<size_t> needed_in_floats_;     // by storage key
};

}  // namespace

Tensor Layer::restored(const Tensor& matrix) const {
  Ints permuted_shape, inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) {
    const auto axis = static_cast<size_t>(order[i]);
    permuted_shape.push_back(shape[axis]);
    inverse[axis] = static_cast<int64_t>(i);
  }
  return matrix.reshaped(permuted_shape).permuted(inverse);
}

bool Weight::has(Kind kind) const { return std::ranges::count(layers, kind, &Layer::kind) > 0; }

bool Weight::has_only(Kind kind) const {
  return !layers.empty() && std::ranges::count(layers, kind, &Layer::kind) == std::ssize(layers);
}

std::vector<Weight> find_weights(const Graph& graph, const WeightSearch& search) {
  Finder finder(search);
  for_each_node(graph.body, [&](const Node& node) { finder.visit(node); });
  return std::move(finder).weights();
}

}  // namespace opcast
