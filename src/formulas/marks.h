// Attributes with which lowering says that a node means more than its namesake in ONNX does.
// Legalisation sees to that meaning on the target at hand, and they are never written.
#pragma once

namespace opcast {

// On ReduceMax, ReduceMin, ArgMax and ArgMin: a NaN beats every number, and the model can tell.
inline constexpr const char* kKeepsNaN = "keeps_nan";

// On a nearest Resize: it reads the elements that `nearest_positions` gives. The attribute has a
// scale factor for each spatial axis, which is 0 where the sizes place the samples.
inline constexpr const char* kTorchFactors = "torch_factors";

}  // namespace opcast
