#include "legalise/narrow.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "builder/ops.h"
#include "legalise/casts.h"
#include "legalise/ranges.h"
#include "targets/check.h"

namespace opcast {
namespace {

constexpr Interval kInt32 = {INT32_MIN, INT32_MAX};

Interval common_part(Interval a, Interval b) {
  return {std::max(a.low, b.low), std::min(a.high, b.high)};
}
bool is_int64(Value x) { return x && x.dtype() == DType::I64; }

Interval declared_range(const InputRanges& ranges, Value input) {
  const auto found = ranges.find(input->name);
  return found == ranges.end() ? kInt32 : common_part(found->second, kInt32);
}

// Ranges for a whole graph, on the assumption that each int64 value so far has fitted in int32.
class OverflowAnalysis {
 public:
  OverflowAnalysis(const Graph& graph, const InputRanges& input_ranges)
      : ranges_(graph.value_count()) {
    for (const Value input : graph.body.parameters) {
      if (is_int64(input) || input_ranges.contains(input->name))
        ranges_[input->id] = declared_range(input_ranges, input);
    }
    for_each_node(graph.body, [&](const Node& node) { visit(node); });
  }

  // The nodes whose result may not fit, though their operands do.
  const std::vector<const Node*>& overflows() const { return overflows_; }

 private:
  Interval range_of(Value x) const {
    const Interval limits = is_int64(x) ? kInt32 : dtype_range(x.dtype());
    return common_part(ranges_[x->id].value_or(limits), limits);
  }

  void visit(const Node& node) {
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      const Value result = node.outputs[index];
      if (!is_integer(result.dtype()) || result.type().kind != Type::Kind::Tensor) continue;
      const Interval range = unwrapped_range(node, index, [&](Value x) { return range_of(x); });
      const bool fits = contains(is_int64(result) ? kInt32 : dtype_range(result.dtype()), range);
      if (fits) ranges_[result->id] = range;
      const bool may_grow = has_trait(node.op, kOverflows) || node.op == Op::Cast;
      if (!fits && is_int64(result) && may_grow) overflows_.push_back(&node);
    }
  }

  std::vector<std::optional<Interval>> ranges_;
  std::vector<const Node*> overflows_;
};

// Whether a constant beyond int32 means the same there once it is clamped.
bool may_be_clamped(const Node& user, size_t position, Interval range) {
  if (user.op == Op::Slice) return position >= 1;
  if (user.op == Op::NonMaxSuppression) return position == 2;
  const bool is_ceiling = user.op == Op::Min || (user.op == Op::Clip && position == 2);
  const bool is_floor = user.op == Op::Max || (user.op == Op::Clip && position == 1);
  return (is_ceiling && range.low >= kInt32.low) || (is_floor && range.high <= kInt32.high) ||
         (user.op == Op::Loop && position == 0);
}

void refuse_large_constants(const Graph& graph, Diagnostics& diagnostics) {
  const auto check = [&](Value x, const Node* user, size_t position) {
    if (!is_int64(x) || (x.constant() == nullptr && x.produced_by(Op::ConstantOfShape) == nullptr))
      return;
    const Interval range = value_range(x);
    if (contains(kInt32, range) || (user != nullptr && may_be_clamped(*user, position, range)))
      return;
    diagnostics.refuse(
        {user != nullptr ? user->origin : x->producer->origin, to_string(x.type()),
         cat("the constant ", range.high > kInt32.high ? range.high : range.low,
             x->name.empty() ? "" : cat(" in '", x->name, "'"), " does not fit in int32"),
         "use a smaller constant there, or keep that operation in PyTorch"});
  };
  for_each_node(graph.body, [&](const Node& node) {
    for (size_t position = 0; position < node.inputs.size(); ++position)
      check(node.inputs[position], &node, position);
    for (const Region& region : node.regions) {
      for (const Value result : region.results) check(result, nullptr, 0);
    }
  });
  for (const Value result : graph.body.results) check(result, nullptr, 0);
}

// Changes the dtype of every value that crosses the edge of a region or lies in a sequence, with
// casts that keep the nodes in between as they were.
class BoundaryRetyper {
 public:
  BoundaryRetyper(Graph& graph, DType from, DType to) : graph_(graph), from_(from), to_(to) {}

  // The first few parameters of a loop's body have dtypes that ONNX fixes.
  void retype(Region& region, size_t fixed_parameters) {
    std::vector<Node*> nodes;
    for (size_t index = fixed_parameters; index < region.parameters.size(); ++index) {
      take_in(region.parameters[index], nodes);
    }
    for (Node* node : region.nodes) {
      const bool holds_values = !node->regions.empty() || touches_container(*node);
      for (size_t index = 0; holds_values && index < node->inputs.size(); ++index) {
        if (is_payload(*node, index)) give_out(node->inputs[index], nodes, node->origin);
      }
      for (Region& nested : node->regions) retype(nested, node->op == Op::Loop ? 2 : 0);
      nodes.push_back(node);
      if (!holds_values || node->op == Op::SequenceLength) continue;
      const Attribute* dtype = node->attributes.find("dtype");
      if (dtype != nullptr && dtype->as_dtype() == from_) node->attributes.set("dtype", to_);
      for (Value& output : node->outputs) take_in(output, nodes);
    }
    for (Value& result : region.results) give_out(result, nodes, nullptr);
    region.nodes = std::move(nodes);
  }

 private:
  static bool touches_container(const Node& node) {
    const auto is_container = [](Value x) { return x && x.type().kind != Type::Kind::Tensor; };
    return std::any_of(node.inputs.begin(), node.inputs.end(), is_container) ||
           std::any_of(node.outputs.begin(), node.outputs.end(), is_container);
  }

  static bool is_payload(const Node& node, size_t index) {
    return node.op != Op::Loop || index >= 2;
  }

  Node* new_cast(Value x, DType dtype, OriginPtr origin) {
    Node* node = graph_.new_node(Op::Cast);
    node->inputs = {x};
    node->attributes.set("to", dtype);
    node->origin = std::move(origin);
    return node;
  }

  // Puts a narrow value in `slot`, and makes the value that was there a cast of it.
  void take_in(Value& slot, std::vector<Node*>& nodes) {
    const Value wide = slot;
    if (wide.dtype() != from_) return;
    if (wide.type().kind != Type::Kind::Tensor) {
      wide->type.dtype = to_;
      return;
    }
    slot = graph_.new_value({to_, wide.shape()}, wide->producer);
    slot->name = std::exchange(wide->name, {});
    Node* node = nodes.emplace_back(
        new_cast(slot, from_, wide->producer != nullptr ? wide->producer->origin : nullptr));
    node->outputs = {wide};
    wide->producer = node;
  }

  void give_out(Value& slot, std::vector<Node*>& nodes, const OriginPtr& origin) {
    if (!slot || slot.dtype() != from_ || slot.type().kind != Type::Kind::Tensor) return;
    Node* node = nodes.emplace_back(
        new_cast(slot, to_, origin || slot->producer == nullptr ? origin : slot->producer->origin));
    slot = graph_.new_value({to_, slot.shape()}, node);
    node->outputs = {slot};
  }

  Graph& graph_;
  DType from_, to_;
};

void check_range_names(const Graph& graph, const InputRanges& input_ranges) {
  for (const auto& [name, range] : input_ranges) {
    const Values& inputs = graph.body.parameters;
    const auto is_named = [&name = name](Value input) {
      return input->name == name && is_integer(input.dtype());
    };
    if (std::none_of(inputs.begin(), inputs.end(), is_named)) {
      throw UsageError(
          printable(cat("a range is declared for '", name, "', which is not an integer input")));
    }
    if (range.low > range.high || range.low > kInt32.high || range.high < kInt32.low) {
      throw UsageError(printable(cat("the range declared for '", name, "' holds no int32 value")));
    }
  }
}

}  // namespace

void narrow_to_int32(Graph& graph, const InputRanges& input_ranges, Diagnostics& diagnostics) {
  check_range_names(graph, input_ranges);
  remove_dead_nodes(graph);
  refuse_large_constants(graph, diagnostics);
  const OverflowAnalysis analysis(graph, input_ranges);
  for (const Node* node : analysis.overflows()) {
    diagnostics.note(
        NoteKind::Overflow,
        node->op == Op::Cast
            ? cat("a ", node->input(0).dtype(), " value converted to int64 may not fit in int32")
            : cat(node->op,
                  " may overflow in int32; declaring the inputs' ranges can rule that out"),
        node->origin);
  }
  BoundaryRetyper(graph, DType::I64, DType::I32).retype(graph.body, 0);
  Builder b(graph, diagnostics);
  b.rewrite([&](Node& node) -> std::optional<Values> {
    if (node.op == Op::Cast) {
      const bool undoes_cast = is_int64(node.input(0)) && node.output().dtype() == DType::I32 &&
                               node.input(0).produced_by(Op::Cast) != nullptr;
      return undoes_cast ? Values{as_int32(node.input(0))} : std::optional<Values>();
    }
    Values results = is_foreign(node) ? Values() : on_int32(b, node);
    return results.empty() ? std::optional<Values>() : results;
  });
}

InputRanges overflow_free_ranges(const Graph& graph, const InputRanges& declared) {
  const auto ranges_within = [&](int64_t bound) {
    InputRanges ranges = declared;
    for (const Value input : graph.body.parameters) {
      if (!is_int64(input)) continue;
      const Interval own = declared_range(declared, input);
      ranges[input->name] =
          declared.contains(input->name) ? own : common_part(own, {-bound - 1, bound});
    }
    return ranges;
  };
  const auto overflows_within = [&](int64_t bound) {
    return OverflowAnalysis(graph, ranges_within(bound)).overflows().size();
  };
  // A range too small for ordinary ids and counts would turn a note into errors at run time.
  constexpr int64_t kLeastUsefulBound = 255;
  const size_t unavoidable = overflows_within(kLeastUsefulBound);
  int64_t safe = kLeastUsefulBound;
  int64_t unsafe = kInt32.high + 1;
  if (overflows_within(kInt32.high) <= unavoidable) safe = kInt32.high;
  while (unsafe - safe > 1) {
    const int64_t middle = safe + (unsafe - safe) / 2;
    (overflows_within(middle) <= unavoidable ? safe : unsafe) = middle;
  }
  return ranges_within(safe);
}

void narrow_to_float32(Graph& graph, Diagnostics& diagnostics) {
  const auto is_float64 = [](Value x) { return x && x.dtype() == DType::F64; };
  bool found = std::any_of(graph.body.parameters.begin(), graph.body.parameters.end(), is_float64);
  OriginPtr first;
  for_each_node(graph.body, [&](const Node& node) {
    if (std::none_of(node.outputs.begin(), node.outputs.end(), is_float64)) return;
    found = true;
    if (!first && node.op != Op::Constant) first = node.origin;
  });
  if (!found) return;
  diagnostics.note(NoteKind::Precision,
                   "the target has no float64, so such values are float32 instead", first);
  for (const Value input : graph.body.parameters) {
    if (is_float64(input)) input->type.dtype = DType::F32;
  }
  for_each_node(graph.body, [&](Node& node) {
    node.attributes = with_dtype(node.attributes, DType::F64, DType::F32);
    const auto narrow = [&](const Values& values) {
      for (const Value x : values) {
        if (is_float64(x)) x->type.dtype = DType::F32;
      }
    };
    narrow(node.outputs);
    for (const Region& region : node.regions) narrow(region.parameters);
  });
}

}  // namespace opcast
