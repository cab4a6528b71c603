#include "legalise/rewrites.h"

#include <algorithm>

#include "legalise/legality.h"

namespace opcast {

#define FAMILY(name) void add_##name##_rewrites(LegalRewrites& rewrites);
#include "rewrite_families.def"
#undef FAMILY

bool Rejected::has(Op op, DType dtype) const { return legality.has(op, dtype); }

Values Rejected::again(Values inputs, Attributes attributes) const {
  Types types;
  for (const Value output : node.outputs) types.push_back(output.type());
  return b.emit_typed(node.op, std::move(inputs), std::move(attributes), std::move(types));
}

// The largest of a number and itself is that number, NaN and -0 included.
Value fenced(Value x) {
  return emit(x.dtype() == DType::Bool ? Op::Or : Op::Max, {x, x}, {}, x.type());
}

void LegalRewrites::add(Op op, Tier tier, LegalRewrite rewrite) {
  std::vector<Entry>& entries = entries_[static_cast<size_t>(op)];
  const auto later = std::find_if(entries.begin(), entries.end(),
                                  [&](const Entry& entry) { return entry.tier > tier; });
  entries.insert(later, {tier, rewrite});
}

void LegalRewrites::add(std::initializer_list<Op> ops, Tier tier, LegalRewrite rewrite) {
  for (const Op op : ops) add(op, tier, rewrite);
}

void LegalRewrites::add_for_every_op(Tier tier, LegalRewrite rewrite) {
  for (const Op op : all_ops()) add(op, tier, rewrite);
}

const std::vector<LegalRewrites::Entry>& LegalRewrites::of(Op op) const {
  return entries_[static_cast<size_t>(op)];
}

const LegalRewrites& legal_rewrites() {
  static const LegalRewrites kRewrites = [] {
    LegalRewrites rewrites;
#define FAMILY(name) add_##name##_rewrites(rewrites);
#include "rewrite_families.def"
#undef FAMILY
    return rewrites;
  }();
  return kRewrites;
}

}  // namespace opcast
