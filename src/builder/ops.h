// Short spellings for building IR. Nothing here promotes: tensor operands share one dtype, and a
// number or a Dim beside a tensor takes that dtype. Negative axes count from the end.
#pragma once

#include <concepts>
#include <functional>
#include <string>
#include <utility>

#include "builder/builder.h"

namespace opcast {

// A tensor, or a number that will take the dtype of the tensor beside it.
class Operand {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(Value value) : value_(value) {}
  Operand(double number) : number_(number), is_float_(true) {}
  Operand(Dim dim) : dim_(std::move(dim)) {}
  template <std::integral T>
  Operand(T number) : dim_(static_cast<int64_t>(number)) {}
  // NOLINTEND(google-explicit-constructor)

  Value value() const { return value_; }
  // As a tensor; a number gets the dtype of `peer`.
  Value like(Value peer) const;
  Value as(Builder& b, DType dtype) const;

 private:
  Value value_;
  Dim dim_;
  double number_ = 0;
  bool is_float_ = false;
};

// Any op, through the builder of its first operand.
Value emit(Op op, Values inputs, Attributes attributes = {});
Value emit(Op op, Values inputs, Attributes attributes, Type type);
Value unary(Op op, Value x, Attributes attributes = {});
Value binary(Op op, const Operand& a, const Operand& b, Attributes attributes = {});

// In [0, rank), or declines. A 0-d tensor takes 0 and -1, as in PyTorch.
int64_t wrap_axis(int64_t axis, int64_t rank);
// first, first + 1, ..., end - 1
Ints axis_range(int64_t first, int64_t end);
Dims broadcast_shapes(const Dims& a, const Dims& b);
// The value of a one-element constant.
std::optional<double> constant_number(Value x);

// Elementwise.
Value operator+(Value a, const Operand& b);
Value operator-(Value a, const Operand& b);
Value operator*(Value a, const Operand& b);
Value operator/(Value a, const Operand& b);
Value operator+(double a, Value b);
Value operator-(double a, Value b);
Value operator*(double a, Value b);
Value operator/(double a, Value b);
Value operator-(Value x);
Value cast(Value x, DType dtype);
Value abs(Value x);
Value sqrt(Value x);
Value exp(Value x);
Value log(Value x);
Value floor(Value x);
Value is_nan(Value x);
Value pow(const Operand& base, const Operand& exponent);
Value minimum(const Operand& a, const Operand& b);
Value maximum(const Operand& a, const Operand& b);
Value clamp(Value x, const Operand& low, const Operand& high);
Value floor_divide(const Operand& a, const Operand& b);
Value remainder(const Operand& a, const Operand& b);  // takes the divisor's sign
Value equal(const Operand& a, const Operand& b);
Value not_equal(const Operand& a, const Operand& b);
Value less(const Operand& a, const Operand& b);
Value less_equal(const Operand& a, const Operand& b);
Value greater(const Operand& a, const Operand& b);
Value greater_equal(const Operand& a, const Operand& b);
Value logical_not(Value x);
Value logical_and(Value a, Value b);
Value logical_or(Value a, Value b);
// At least one of the two choices is a tensor.
Value where(Value condition, const Operand& yes, const Operand& no);

// Reductions. With no axes the result is `x`.
Value reduce(Op op, Value x, const Ints& axes, bool keep_dims = false);
Value reduce_sum(Value x, const Ints& axes, bool keep_dims = false);
Value reduce_mean(Value x, const Ints& axes, bool keep_dims = false);
Value reduce_max(Value x, const Ints& axes, bool keep_dims = false);
Value reduce_min(Value x, const Ints& axes, bool keep_dims = false);
Value reduce_any(Value x, const Ints& axes, bool keep_dims = false);  // of bools
Value reduce_all(Value x, const Ints& axes, bool keep_dims = false);
Value cumsum(Value x, int64_t axis, bool exclusive = false, bool reverse = false);
// Values and int64 indices, sorted. Of equal values the one with the lower index comes first.
std::pair<Value, Value> top_k(Value x, const Dim& k, int64_t axis, bool largest = true);
Value matmul(Value a, Value b);

// Shapes.
Value reshape(Value x, const Dims& shape);  // one size may be -1
Value flatten(Value x);                     // to one axis
Value squeeze(Value x, const Ints& axes);
Value unsqueeze(Value x, const Ints& axes);  // axes of the result
Value transpose(Value x, const Ints& order);
Value swap_axes(Value x, int64_t a, int64_t b);
Value move_axis(Value x, int64_t from, int64_t to);
Value expand(Value x, const Dims& shape);  // broadcasts both ways
Value tile(Value x, const Dims& repeats);
Value concat(const Values& parts, int64_t axis);
Value stack(const Values& parts, int64_t axis);
Values split(Value x, int64_t axis, const Dims& lengths);
// Python's x[start:end:step] for step > 0: bounds may be negative or past the end.
Value slice(Value x, int64_t axis, const Dim& start, const Dim& end, int64_t step = 1);
// `length` elements from `start`, which the caller knows to lie inside.
Value narrow(Value x, int64_t axis, const Dim& start, const Dim& length);
Value select(Value x, int64_t axis, const Dim& index);
Value flip(Value x, const Ints& axes);
// One amount per axis, none negative. `fill` is for the mode "constant".
Value pad(Value x, const Dims& before, const Dims& after, const Operand& fill = 0,
          const std::string& mode = "constant");

// Indexing. A reduction is "none", "add", "mul", "max" or "min".
Value gather(Value x, Value indices, int64_t axis);
Value gather_elements(Value x, Value indices, int64_t axis);
Value scatter_elements(Value x, Value indices, Value updates, int64_t axis,
                       const std::string& reduction = "none");
Value scatter_nd(Value x, Value indices, Value updates, const std::string& reduction = "none");

// New tensors.
Value full(Builder& b, const Dims& shape, const Operand& fill, DType dtype);
Value full_like(Value x, const Operand& fill);
Value iota(Builder& b, const Dim& count);  // int64 0, 1, ..., count - 1
// The same along `axis` of a tensor of `rank` axes, the others being 1.
Value iota_along(Builder& b, const Dim& count, int64_t axis, int64_t rank);

// Control flow. A size on which branches or iterations disagree becomes a new symbol.
Values if_else(Value condition, const std::function<Values()>& then_body,
               const std::function<Values()>& else_body);
// The same for branches that are built already; their results agree in dtype and rank.
Values if_else(Value condition, Region then_region, Region else_region);

struct LoopStep {
  Values carried;
  Values scanned;   // each is stacked along a new first axis
  Value condition;  // whether to go on; null for yes
};
// Runs at most `trips` times and while the condition holds; either may be null. Returns the final
// carried values, then the scanned ones. `body` is built again if a carried size turns out to vary.
Values loop(Builder& b, Value trips, Value condition, const Values& carried,
            const std::function<LoopStep(Value iteration, const Values& carried)>& body);

}  // namespace opcast
