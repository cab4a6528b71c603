#include "ir/op.h"

#include <algorithm>
#include <iterator>

namespace opcast {
namespace {

constexpr std::string_view kNames[] = {
#define OP(name, rule) #name,
#include "ir/ops.def"
#undef OP
};

}  // namespace

std::string to_string(Op op) { return std::string(kNames[static_cast<size_t>(op)]); }

std::optional<Op> op_from_name(std::string_view name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == std::end(kNames)) return std::nullopt;
  return static_cast<Op>(found - std::begin(kNames));
}

}  // namespace opcast
