// If and Loop, and Scan and SequenceMap as loops.
#include <algorithm>

#include "frontends/onnx/importer.h"
#include "frontends/onnx/sequences.h"

namespace opcast::onnx {
namespace {

class Subgraph {
 public:
  Subgraph(const Call& c, const std::string& name) : importer_(c.importer) {
    const auto found = c.bound.find(name);
    if (found == c.bound.end() || !found->second.attribute->graph)
      throw IllTyped(cat("it lacks its graph '", name, "'"));
    attribute_ = found->second;
  }

  // Checks that it gives `count` results.
  Values operator()(const Values& arguments, size_t count,
                    Placement placement = Placement::OwnRegion) const {
    if (graph().outputs.size() != count)
      throw IllTyped("its graph has the wrong number of outputs");
    return importer_.import_subgraph(attribute_, arguments, placement);
  }

  const FileGraph& graph() const { return *attribute_.attribute->graph; }

  // A scalar argument, with the axis of 1 that some files declare for it.
  Value as_declared(size_t index, Value scalar) const {
    if (index >= graph().inputs.size()) throw IllTyped("its graph has too few inputs");
    const auto& shape = graph().inputs[index].type.shape;
    return shape && shape->size() == 1 ? unsqueeze(scalar, {0}) : scalar;
  }

 private:
  Importer& importer_;
  BoundAttribute attribute_;
};

Values part(const Values& values, size_t first, size_t end) {
  return {values.begin() + static_cast<ptrdiff_t>(first),
          values.begin() + static_cast<ptrdiff_t>(end)};
}

// Gives an empty sequence the type that the other branch has.
void settle_open_sequences(Builder& b, Region& region, const Region& other) {
  for (size_t i = 0; i < region.results.size(); ++i) {
    const Type& wanted = other.results[i].type();
    if (wanted.kind != Type::Kind::Sequence || !is_open_sequence(region.results[i].type()))
      continue;
    b.extend(region, [&] { region.results[i] = empty_sequence(b, wanted); });
  }
}

Values branch(const Call& c) {
  const Value condition = as_scalar(c[0]);
  const size_t count = c.node.outputs.size();
  const auto side = [&](bool holds) { return Subgraph(c, holds ? "then_branch" : "else_branch"); };
  const std::optional<double> number = constant_number(condition);
  if (const std::optional<bool> known = number ? *number != 0 : c.importer.assumed(condition))
    return side(*known)({}, count, Placement::Inlined);
  Region yes = c.b.region({}, [&](const Values&) { return side(true)({}, count); });
  Region no = c.b.region({}, [&](const Values&) { return side(false)({}, count); });
  settle_open_sequences(c.b, yes, no);
  settle_open_sequences(c.b, no, yes);
  for (size_t i = 0; i < yes.results.size(); ++i) {
    const int64_t difference = yes.results[i].rank() - no.results[i].rank();
    if (difference == 0) continue;
    // The side with fewer axes is most often a Squeeze, which fails on a longer axis.
    const std::vector<FileNode>& nodes = side(difference < 0).graph().nodes;
    throw Fork{condition, difference < 0, !nodes.empty() && nodes.back().op_type == "Squeeze"};
  }
  return if_else(condition, std::move(yes), std::move(no));
}

// Thrown when the body shows what an empty sequence will hold.
struct Settled {
  size_t index;
  Type item;
};

Values loop_over_sequences(Builder& b, Value trips, Value condition, Values carried,
                           const std::function<LoopStep(Value, const Values&)>& body) {
  const auto watched = [&](Value iteration, const Values& now) {
    LoopStep step = body(iteration, now);
    for (size_t i = 0; i < now.size(); ++i) {
      const Type& next = step.carried[i].type();
      if (is_open_sequence(carried[i].type()) && next.kind == Type::Kind::Sequence &&
          !is_open_sequence(next))
        throw Settled{i, next};
    }
    return step;
  };
  while (true) {
    try {
      return loop(b, trips, condition, carried, watched);
    } catch (Settled& settled) {
      for (Dim& size : settled.item.shape) size = size.is_static() ? size : b.graph().new_symbol();
      carried[settled.index] = empty_sequence(b, settled.item);
    }
  }
}

// The body's condition counts even if the node has none, as it does in onnxruntime.
Values repeated(const Call& c) {
  const Subgraph body(c, "body");
  const Values first = part(c.inputs, std::min<size_t>(c.inputs.size(), 2), c.inputs.size());
  const size_t count = body.graph().outputs.size();
  if (count <= first.size()) throw IllTyped("its graph has too few outputs");
  const auto unless_true = [](Value flag) {
    return flag && constant_number(flag) == 1 ? Value() : flag;
  };
  const auto step = [&](Value iteration, const Values& carried) {
    Values arguments = {body.as_declared(0, iteration),
                        body.as_declared(1, c.b.integer(1, DType::Bool))};
    arguments.insert(arguments.end(), carried.begin(), carried.end());
    const Values results = body(arguments, count);
    return LoopStep{part(results, 1, 1 + first.size()), part(results, 1 + first.size(), count),
                    unless_true(results[0])};
  };
  return loop_over_sequences(c.b, c[0], unless_true(c[1]), first, step);
}

// `inputs` are the states and then the tensors to scan.
Values scanned(const Call& c, const Values& inputs, const char* directions) {
  const Subgraph body(c, "body");
  const int64_t scans = c.integer("num_scan_inputs");
  const size_t count = c.node.outputs.size();
  if (scans < 1 || scans > std::ssize(inputs) || inputs.size() - scans > count)
    throw IllTyped("its number of scanned inputs is out of range");
  const size_t states = inputs.size() - scans;
  const auto setting = [&](const char* name, size_t index) {
    const Ints all = c.attributes.ints_or(name, {});
    return index < all.size() ? all[index] : 0;
  };
  const Dim length = inputs[states].dim(setting("scan_input_axes", 0));
  const auto step = [&](Value iteration, const Values& carried) {
    Values arguments = carried;
    for (size_t i = 0; states + i < inputs.size(); ++i) {
      const Value place =
          setting(directions, i) == 0 ? iteration : binary(Op::Sub, length - 1, iteration);
      arguments.push_back(gather(inputs[states + i], place, setting("scan_input_axes", i)));
    }
    const Values results = body(arguments, count);
    return LoopStep{part(results, 0, states), part(results, states, count)};
  };
  Values results = loop(c.b, c.b.size(length), {}, part(inputs, 0, states), step);
  for (size_t i = 0; states + i < count; ++i) {
    Value& result = results[states + i];
    if (setting("scan_output_directions", i) != 0) result = flip(result, {0});
    result = move_axis(result, 0, setting("scan_output_axes", i));
  }
  return results;
}

// In opset 8, everything has a batch axis in front, and each row is scanned alone.
Values scan(const Call& c) {
  constexpr int kUnbatchedOpset = 9;
  if (c.opset >= kUnbatchedOpset) return scanned(c, c.inputs, "scan_input_directions");
  require(!c[0], "opcast does not read the sequence lengths of opset 8's Scan",
          "export at opset 9 or later");
  return loop(c.b, c.b.size(c[1].dim(0)), {}, {}, [&](Value row, const Values&) {
    Values inputs = part(c.inputs, 1, c.inputs.size());
    for (Value& input : inputs) input = gather(input, row, 0);
    return LoopStep{{}, scanned(c, inputs, "directions")};
  });
}

Values mapped(const Call& c) {
  const Subgraph body(c, "body");
  const size_t count = c.node.outputs.size();
  // The dtypes are learnt along with the ranks.
  const Values empty(count, open_sequence(c.b, DType::F32));
  const auto step = [&](Value iteration, const Values& carried) {
    Values arguments = c.inputs;
    for (Value& argument : arguments) {
      if (argument.type().kind == Type::Kind::Sequence)
        argument = emit(Op::SequenceAt, {argument, iteration});
    }
    Values results = body(arguments, count);
    for (size_t i = 0; i < count; ++i) {
      const Type filled = {results[i].dtype(), results[i].shape(), Type::Kind::Sequence};
      results[i] = emit(Op::SequenceInsert, {carried[i], results[i]}, {}, filled);
    }
    return LoopStep{results};
  };
  return loop_over_sequences(c.b, emit(Op::SequenceLength, {c[0]}), {}, empty, step);
}

}  // namespace

void add_control_flow_rules(Rules& rules) {
  rules.add("If", branch);
  rules.add("Loop", repeated);
  rules.add("Scan", scan);
  rules.add("SequenceMap", mapped);
}

}  // namespace opcast::onnx
