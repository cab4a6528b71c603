// What a lowering rule sees. A rule says what one PyTorch op means, and knows no opset or target.
#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <string>
#include <string_view>

#include "aten/arg.h"
#include "aten/promotion.h"
#include "aten/schema.h"
#include "builder/ops.h"

namespace opcast {

// A call's arguments under their names in PyTorch's schema, with the defaults filled in.
class Call {
 public:
  Call(Builder& builder, const Schema& schema, Args arguments);

  Builder& builder() const { return builder_; }
  const Schema& schema() const { return schema_; }
  const Args& arguments() const { return arguments_; }

  // None if this overload has no such parameter, so that one rule can serve all overloads.
  const Arg& operator[](std::string_view name) const;
  const Arg& at(size_t position) const;
  bool has(std::string_view name) const { return !(*this)[name].is_none(); }
  // Declines if it is None. A number in a Tensor's place becomes a 0-d tensor.
  Value tensor(std::string_view name) const;
  // The first argument, whether it is called `self` or `input`.
  Value self() const;
  // False if it is None.
  bool flag(std::string_view name) const;
  // The argument as an axis of `x`, not negative.
  int64_t axis(std::string_view name, Value x) const;

  // Lowers another op by its rule: c.aten("add", {x, 1}), c.aten("sum", {x}, {{"dtype", t}}). The
  // overload is chosen by the arguments, unless the name has one ("max.dim").
  Arg aten(std::string_view op, const Args& positional, const NamedArgs& named = {}) const;
  // The same for an op that returns one tensor.
  Value call(std::string_view op, const Args& positional, const NamedArgs& named = {}) const;

 private:
  Builder& builder_;
  const Schema& schema_;
  Args arguments_;
};

// Returns a Value, a scalar, None, or Args for several results or a list. Calls `decline` or
// `require` for what it cannot do. In-place and out= forms use the plain op's rule, and views are
// written as if they copied.
using Rule = std::function<Arg(const Call&)>;

class LoweringRules {
 public:
  // "sum" serves each overload of aten::sum that has no rule of its own, such as "max.dim" (or
  // "max." for the default overload). Other namespaces are spelled out: "torchvision::nms".
  void add(std::string_view op, const Rule& rule);
  void add(std::initializer_list<std::string_view> ops, const Rule& rule);
  // Used in place of `add`'s rule when an argument or `dtype` is complex, or quantized. Without
  // one, the ordinary rule is tried, and declines at the first op that meets such a value.
  void add_complex(std::initializer_list<std::string_view> ops, const Rule& rule);
  void add_quantized(std::initializer_list<std::string_view> ops, const Rule& rule);

  // Null if there is none.
  const Rule* find(const Call& call) const;
  bool has(const Schema& schema) const;
  // Qualified and sorted, as they were added.
  Strings names() const;

 private:
  using Table = std::map<std::string, Rule, std::less<>>;
  Table ordinary_, complex_, quantized_;
};

// Every family in lower/rules/.
const LoweringRules& lowering_rules();

// Runs the call's rule. Declines if it has none.
Arg apply_rule(const Call& call);

}  // namespace opcast
