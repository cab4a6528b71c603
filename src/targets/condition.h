// Calls that a target rejects or computes wrongly, though it has their op and dtype. A condition is
// text, such as "strides>1 dilations>1" or "input0.op=ReduceSum"; docs/targets.md has the terms.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace opcast {

struct OnnxNode;

class Condition {
 public:
  // `Maybe` is for a size that is only known at run time, and could be one that matches.
  enum class Match : uint8_t { No, Maybe, Yes };

  struct Term {
    static constexpr int kAnyOperand = -1;
    std::vector<int> path;  // operands to follow, from the node to those before it
    std::string property;
    char relation = '=';  // or '!', '<' or '>'
    std::vector<std::string> values;
  };

  // Throws FormatError, whose message leaves the place to the caller.
  explicit Condition(std::string_view text);

  const std::string& text() const { return text_; }
  Match match(const OnnxNode& node, int opset) const;
  // Whether some term is about `property`, as "input0.rank=1" is about "rank" and "input0.rank".
  bool mentions(std::string_view property) const;
  // The N of a term "PROPERTY>N".
  std::optional<int64_t> limit_on(std::string_view property) const;
  // The properties that can only be the node's own attributes.
  std::vector<std::string> attribute_names() const;
  // The operands whose producers the condition looks at, among `count`.
  std::vector<size_t> watched_operands(size_t count) const;

 private:
  std::string text_;
  std::vector<Term> terms_;
};

}  // namespace opcast
