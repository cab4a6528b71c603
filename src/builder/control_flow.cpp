// The part of ops.h that builds If and Loop.
#include <algorithm>
#include <utility>

#include "builder/infer.h"
#include "builder/ops.h"
#include "support/error.h"

namespace opcast {
namespace {

Value as_condition(Value condition) { return reshape(cast(condition, DType::Bool), {}); }

void require_alike(const Type& a, const Type& b, const char* what) {
  if (a.kind != b.kind || a.dtype != b.dtype || a.shape.size() != b.shape.size()) {
    decline(cat(what, ": ", a, " and ", b), "make them agree in dtype and number of axes");
  }
}

// Which axes of each carried value change from one iteration to the next.
class CarriedShapes {
 public:
  explicit CarriedShapes(const Values& initial) : initial_(initial) {
    for (const Value value : initial) varies_.emplace_back(value.shape().size(), false);
  }

  // With a new symbol for each size that varies.
  Types types(Graph& graph) const {
    Types result;
    for (size_t i = 0; i < initial_.size(); ++i) {
      Type& type = result.emplace_back(initial_[i].type());
      for (size_t axis = 0; axis < type.shape.size(); ++axis) {
        if (varies_[i][axis]) type.shape[axis] = graph.new_symbol();
      }
    }
    return result;
  }

  // Whether `next` shows that a size varies which was taken to be fixed.
  bool learn_from(const Values& next) {
    require(next.size() == initial_.size(), "a loop's body changes the number of carried values");
    bool learnt = false;
    for (size_t i = 0; i < next.size(); ++i) {
      require_alike(initial_[i].type(), next[i].type(), "a value changes its type in a loop");
      for (size_t axis = 0; axis < varies_[i].size(); ++axis) {
        if (varies_[i][axis] || next[i].shape()[axis] == initial_[i].shape()[axis]) continue;
        varies_[i][axis] = true;
        learnt = true;
      }
    }
    return learnt;
  }

 private:
  const Values& initial_;
  std::vector<std::vector<bool>> varies_;
};

}  // namespace

Type either_type(Graph& graph, const Type& a, const Type& b) {
  require_alike(a, b, "the branches of a condition give different types");
  Type type = a;
  for (size_t axis = 0; axis < type.shape.size(); ++axis) {
    if (a.shape[axis] == b.shape[axis]) continue;
    const Interval first = a.shape[axis].range();
    const Interval second = b.shape[axis].range();
    type.shape[axis] = graph.new_symbol(
        {std::max<int64_t>(std::min(first.low, second.low), 0), std::max(first.high, second.high)});
  }
  return type;
}

Values if_else(Value condition, const std::function<Values()>& then_body,
               const std::function<Values()>& else_body) {
  if (const std::optional<double> known = constant_number(condition)) {
    return *known != 0 ? then_body() : else_body();
  }
  Builder& b = condition.builder();
  Region then_region = b.region({}, [&](const Values&) { return then_body(); });
  Region else_region = b.region({}, [&](const Values&) { return else_body(); });
  return if_else(condition, std::move(then_region), std::move(else_region));
}

Values if_else(Value condition, Region then_region, Region else_region) {
  require(then_region.results.size() == else_region.results.size(),
          "the branches of a condition give different numbers of results");
  if (then_region.results.empty()) return {};
  Builder& b = condition.builder();
  std::vector<Region> regions;
  regions.push_back(std::move(then_region));
  regions.push_back(std::move(else_region));
  const Values inputs = {as_condition(condition)};
  Types types = infer_types(b.graph(), Op::If, inputs, {}, regions);
  return b.emit_typed(Op::If, inputs, {}, std::move(types), std::move(regions));
}

Values loop(Builder& b, Value trips, Value condition, const Values& carried,
            const std::function<LoopStep(Value iteration, const Values& carried)>& body) {
  if (trips) trips = reshape(cast(trips, DType::I64), {});
  CarriedShapes shapes(carried);
  LoopStep step;
  std::vector<Region> regions(1);
  while (true) {
    const Builder::Checkpoint start = b.checkpoint();
    Types parameters = shapes.types(b.graph());
    parameters.insert(parameters.begin(), {Type{DType::I64, {}}, Type{DType::Bool, {}}});
    regions[0] = b.region(parameters, [&](const Values& arguments) {
      b.as_dim(arguments[0], {0, Interval::kMax});  // so that sizes know it is not negative
      step = body(arguments[0], {arguments.begin() + 2, arguments.end()});
      Values results = {step.condition ? as_condition(step.condition) : arguments[1]};
      results.insert(results.end(), step.carried.begin(), step.carried.end());
      results.insert(results.end(), step.scanned.begin(), step.scanned.end());
      return results;
    });
    if (!shapes.learn_from(step.carried)) break;
    b.roll_back(start);
  }

  Types types = shapes.types(b.graph());
  const bool runs_to_the_end = trips && !condition && !step.condition;
  if (!step.scanned.empty()) {
    const Dim count = runs_to_the_end ? max(b.as_dim(trips), 0) : b.graph().new_symbol();
    for (const Value scanned : step.scanned) {
      Dims& shape = types.emplace_back(scanned.type()).shape;
      shape.insert(shape.begin(), count);
    }
  }
  if (types.empty()) return {};
  // Without a first condition, ONNX ignores the one that the body yields.
  Values inputs = {trips, condition ? as_condition(condition) : b.integer(1, DType::Bool)};
  inputs.insert(inputs.end(), carried.begin(), carried.end());
  return b.emit_typed(Op::Loop, std::move(inputs), {}, std::move(types), std::move(regions));
}

}  // namespace opcast
