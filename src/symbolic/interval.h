// Arithmetic on intervals. A bound that would overflow becomes unbounded.
#pragma once

#include "symbolic/dim.h"

namespace opcast {

Interval operator+(const Interval& a, const Interval& b);
Interval operator*(const Interval& a, const Interval& b);
Interval floor_div(const Interval& a, const Interval& b);

// Python's // and % on int64. The divisor is not 0.
int64_t floor_quotient(int64_t a, int64_t b);
int64_t floor_remainder(int64_t a, int64_t b);

}  // namespace opcast
