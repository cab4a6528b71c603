// The operators of the IR; ops.def lists them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace opcast {

enum class Op : uint8_t {
#define OP(name, rule) name,
#include "ir/ops.def"
#undef OP
};

std::string to_string(Op op);
std::optional<Op> op_from_name(std::string_view name);

}  // namespace opcast
