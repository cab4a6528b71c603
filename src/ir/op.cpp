#include "ir/op.h"

#include <algorithm>
#include <iterator>

namespace opcast {
namespace {

struct OpFacts {
  std::string_view name;
  Domain domain;
  unsigned traits;
};

constexpr OpFacts kFacts[] = {
#define OP(name, domain, rule, traits) {#name, Domain::domain, (traits)},
#include "ir/ops.def"
#undef OP
};

constexpr Op kOps[] = {
#define OP(name, ...) Op::name,
#include "ir/ops.def"
#undef OP
};

const OpFacts& facts_of(Op op) { return kFacts[static_cast<size_t>(op)]; }

}  // namespace

std::span<const Op> all_ops() { return kOps; }
Domain domain_of(Op op) { return facts_of(op).domain; }
bool has_trait(Op op, OpTrait trait) { return (facts_of(op).traits & trait) != 0; }

std::string to_string(Op op) { return std::string(facts_of(op).name); }

std::optional<Op> op_from_name(std::string_view name) {
  const auto* found = std::ranges::find(kFacts, name, &OpFacts::name);
  if (found == std::end(kFacts)) return std::nullopt;
  return static_cast<Op>(found - std::begin(kFacts));
}

}  // namespace opcast
