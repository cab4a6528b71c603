// A mark like those of formulas/marks.h, which precision/given_weights.h sees to.
#pragma once

namespace opcast {

// On a DequantizeLinear of a constant int8 matrix, in blocks along its rows: the model came with
// this weight quantised, and its integers and zero points fit so many bits, 4 or 8.
inline constexpr const char* kStoredBits = "stored_bits";

}  // namespace opcast
