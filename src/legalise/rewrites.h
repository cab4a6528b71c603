// The ways to replace a node that the opset or the target rejects. Each file in rules/ adds a
// family. A rewrite builds ordinary IR, which is legalised in turn as it is built, so it need not
// care about opsets or dtypes: if something that it builds has no legal form, it is rolled back and
// the next one is tried. A rewrite is never re-entered for the same op and dtype.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "builder/ops.h"

namespace opcast {

class Legality;

// Why a node was rejected.
enum class Cause : uint8_t {
  Missing,  // no such op
  Form,     // its attributes, ranks or computed operands
  Dtype,
  Magnitude,  // the kernel is wrong on integers as large as these may be
  Negative,   // on negative indices
  NonFinite,  // on NaN or infinity
  Empty,      // on an empty operand
  Size,       // its sizes may be past a limit of the target
  Neighbour,  // the target miscompiles it together with a node before it
};

// The order in which rewrites are tried; within a tier, the order in which they were added.
enum class Tier : uint8_t {
  Respell,      // the same op in another form, or its older namesake
  Widen,        // the same op on a wider dtype; half types always reach float32 here
  Decompose,    // other ops, exact or within rounding
  Detour,       // as exact, but slow or large
  Approximate,  // rests on an assumption, and so records a note
};

// The node to replace, and what a rewrite may ask about its surroundings.
struct Rejected {
  Builder& b;
  const Node& node;
  int opset;
  const Legality& legality;
  Cause cause;

  Value input(size_t index) const { return node.input(index); }
  const Attributes& attributes() const { return node.attributes; }
  const Type& type() const { return node.output().type(); }
  // Whether the target has a kernel for `op` on `dtype` at this opset. For choosing between ways.
  bool has(Op op, DType dtype) const;
  // The same node with other operands or attributes, and the same result types.
  Values again(Values inputs, Attributes attributes) const;
};

// Returns a value for each output, of its dtype and rank. It returns none if it does not apply, and
// declines if the user should hear why it cannot.
using LegalRewrite = Values (*)(const Rejected& at);

class LegalRewrites {
 public:
  struct Entry {
    Tier tier;
    LegalRewrite rewrite;
  };

  void add(Op op, Tier tier, LegalRewrite rewrite);
  void add(std::initializer_list<Op> ops, Tier tier, LegalRewrite rewrite);
  void add_for_every_op(Tier tier, LegalRewrite rewrite);
  // In the order in which to try them.
  const std::vector<Entry>& of(Op op) const;

 private:
  std::vector<std::vector<Entry>> entries_ = std::vector<std::vector<Entry>>(all_ops().size());
};

// `x` again, from a node that hides where it came from.
Value fenced(Value x);

// Every family.
const LegalRewrites& legal_rewrites();

// An int attribute that tells the legaliser that the rewrite has dealt with the values on which the
// kernel goes wrong: NaN, wide integers, or negative indices below opset 11. It is never written.
inline constexpr const char* kGuarded = "guarded";
// The same for a node that stays, with a note, though it may be past a limit on sizes.
inline constexpr const char* kAccepted = "accepted";
// The same for a TopK whose equal elements may come in any order.
inline constexpr const char* kAnyTies = "any_ties";

}  // namespace opcast
