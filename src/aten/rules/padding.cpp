// Padding in every mode. A negative amount crops.
#include <array>
#include <string>

#include "aten/rule.h"

namespace opcast {
namespace {

// One amount for each axis of the input.
struct Margins {
  Dims before, after;
};

// PyTorch lists the pairs from the last axis backwards.
Margins margins_of(const Call& c) {
  const Dims amounts = c["pad"].value_or(c["padding"]).dims();
  const auto rank = static_cast<size_t>(c.self().rank());
  require(amounts.size() % 2 == 0 && amounts.size() <= 2 * rank,
          "padding needs two amounts for each padded axis");
  Margins margins{Dims(rank, Dim(0)), Dims(rank, Dim(0))};
  for (size_t i = 0; i < amounts.size() / 2; ++i) {
    margins.before[rank - 1 - i] = amounts[2 * i];
    margins.after[rank - 1 - i] = amounts[2 * i + 1];
  }
  return margins;
}

Dims positive_parts(Dims amounts) {
  for (Dim& amount : amounts) amount = max(amount, 0);
  return amounts;
}

// Crops last, since a reflection may read what the other side removes.
Value pad_then_crop(const Call& c, const std::string& mode) {
  const Value x = c.self();
  const Margins margins = margins_of(c);
  const Value fill = to_tensor(c.builder(), c["value"].value_or(0), x.dtype());
  Value result = pad(x, positive_parts(margins.before), positive_parts(margins.after), fill, mode);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim& before = margins.before[axis];
    const Dim& after = margins.after[axis];
    if (known_le(0, before) && known_le(0, after)) continue;
    result = narrow(result, axis, max(-before, 0), x.dim(axis) + before + after);
  }
  return result;
}

// Crops first: only what is left wraps around.
Value pad_circular(const Call& c) {
  Value x = c.self();
  const Margins margins = margins_of(c);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim before = max(margins.before[axis], 0);
    const Dim after = max(margins.after[axis], 0);
    const Dim cut = max(-margins.before[axis], 0);
    const Dim kept = x.dim(axis) - cut - max(-margins.after[axis], 0);
    require(!known_lt(kept, max(before, after)), "circular padding wraps around more than once");
    x = narrow(x, axis, cut, kept);
    Values parts;
    if (!(before == 0)) parts.push_back(narrow(x, axis, kept - before, before));
    parts.push_back(x);
    if (!(after == 0)) parts.push_back(narrow(x, axis, 0, after));
    x = concat(parts, axis);
  }
  return x;
}

Value pad_in_mode(const Call& c, const std::string& mode) {
  if (mode == "circular") return pad_circular(c);
  if (mode == "replicate") return pad_then_crop(c, "edge");
  if (mode != "constant" && mode != "reflect") decline(cat("unknown padding mode '", mode, "'"));
  return pad_then_crop(c, mode);
}

Arg lower_pad_enum(const Call& c) {
  constexpr std::array kModes{"reflect", "replicate", "circular", "constant"};
  const int64_t mode = c["mode"].integer();
  require(mode >= 0 && mode < std::ssize(kModes), "unknown padding mode");
  return pad_in_mode(c, kModes[mode]);
}

}  // namespace

void add_padding_rules(LoweringRules& rules) {
  rules.add("pad", [](const Call& c) { return pad_in_mode(c, c["mode"].string()); });
  rules.add("_pad_enum", lower_pad_enum);
  rules.add("_pad_circular", pad_circular);
  rules.add("constant_pad_nd", [](const Call& c) { return pad_then_crop(c, "constant"); });
  rules.add({"reflection_pad1d", "reflection_pad2d", "reflection_pad3d"},
            [](const Call& c) { return pad_then_crop(c, "reflect"); });
  rules.add({"replication_pad1d", "replication_pad2d", "replication_pad3d"},
            [](const Call& c) { return pad_then_crop(c, "edge"); });
}

}  // namespace opcast
