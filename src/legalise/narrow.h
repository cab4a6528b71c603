// Narrows a whole graph for targets without 64-bit types. Run these before `legalise`.
#pragma once

#include <map>
#include <string>

#include "ir/graph.h"

namespace opcast {

// By the name of a graph input. An int64 input that is not listed may hold any int32.
using InputRanges = std::map<std::string, Interval>;

// Makes int64 inputs, outputs, weights and arithmetic int32. int64 stays only where ONNX demands
// it. Refuses a constant that does not fit, and notes each place that could overflow.
void narrow_to_int32(Graph& graph, const InputRanges& input_ranges, Diagnostics& diagnostics);

// For a graph that is not narrowed yet: a range for every int64 input, within `declared` and as
// wide as can be found, in which no arithmetic that depends on the inputs leaves int32. Passing
// these to `narrow_to_int32` leaves notes only for the places that no such range protects.
InputRanges overflow_free_ranges(const Graph& graph, const InputRanges& declared = {});

// Makes every float64 value float32, with a note. Does nothing to a graph without any.
void narrow_to_float32(Graph& graph, Diagnostics& diagnostics);

}  // namespace opcast
