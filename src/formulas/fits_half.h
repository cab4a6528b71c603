// A mark like those of formulas/marks.h, which the legaliser sees to.
#pragma once

namespace opcast {

// On a node that the target lacks: --precision chose its half type, so the steps that replace it
// need not match the float32 that PyTorch computes it in.
inline constexpr const char* kFitsHalf = "fits_half";

}  // namespace opcast
