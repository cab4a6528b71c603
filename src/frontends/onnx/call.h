// One node of a file, as a rule sees it. A rule gives the node's meaning at the file's opset in
// terms of the IR, and knows nothing of the opset or the target that will be written.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "builder/ops.h"
#include "frontends/onnx/model.h"

namespace opcast::onnx {

inline constexpr int64_t kMostAxes = 64;

class Importer;
class Scope;

// An attribute, with the scope whose names its graph may use.
struct BoundAttribute {
  const FileAttribute* attribute = nullptr;
  const Scope* scope = nullptr;
};
using BoundAttributes = std::map<std::string, BoundAttribute>;

struct Call {
  Importer& importer;
  const Scope& scope;
  Builder& b;
  const FileNode& node;
  int64_t opset;  // of the node's domain
  Values inputs;
  Attributes attributes;  // those that are numbers, texts or tensors
  BoundAttributes bound;  // all of them

  // Null for an operand that is omitted.
  Value operator[](size_t index) const { return index < inputs.size() ? inputs[index] : Value(); }
  bool wants(size_t output) const;
  bool flag(std::string_view name, bool otherwise = false) const;
  int64_t integer(std::string_view name) const { return attributes.at(name).as_int(); }
  // The attribute "axis", in [0, rank).
  int64_t axis(int64_t otherwise, int64_t rank) const;
  // An attribute that holds the code of an element type. Declines if the IR has no such type.
  std::optional<DType> dtype(std::string_view name) const;
  Attributes only(std::initializer_list<const char*> names) const;

  // An int64 list that is operand `index` today, and was the attribute `name`. It may be null.
  Value list(size_t index, std::string_view name = {}) const;
  // The IR's op of the node's own name.
  Op op() const;
};

// Returns a value for each output, or for the first so many. Declines if it cannot.
using Rule = Values (*)(const Call& c);

class Rules {
 public:
  // `names` are separated by spaces. Those of another domain start with it: "com.microsoft::Gelu".
  void add(std::string_view names, Rule rule);
  Rule find(const std::string& name) const;

 private:
  std::unordered_map<std::string, Rule> rules_;
};

const Rules& rules();

// The rule for an op that the IR has in the same form.
Values as_written(const Call& c);

// The attributes of a convolution or a pool, without those that say nothing.
Attributes window_attributes(const Call& c);

// Like `emit_all`, but a size that follows from operands known only at run time is a new symbol.
Values emit_sized(Op op, const Values& inputs, const Attributes& attributes = {});

// The elements of an integer vector that holds sizes, whether or not they are known already.
Dims sizes_in(Value list);
// Nothing unless the elements are constant.
std::optional<Ints> constant_axes(Value axes, int64_t rank);
// `defaults`, with `values` in the places that `axes` gives. All three are vectors.
Value placed_on_axes(Value defaults, Value axes, Value values);
// `along(axis)` for an axis that may be known only at run time.
Value along_axis(Value axis, int64_t rank, const std::function<Value(int64_t)>& along);
// Squeezes axes that are known only at run time.
Value without_axes(Value x, Value axes);
// A tensor of one element, without its axes. Null stays null.
Value as_scalar(Value x);
// A vector with an element for each position along `axis`, made to broadcast at this rank.
Value lined_up(Value vector, int64_t axis, int64_t rank);

}  // namespace opcast::onnx
