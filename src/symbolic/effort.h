// Lets a caller bound the work of size arithmetic, in which one step can cost a thousand others.
#pragma once

#include <cstdint>

namespace opcast {

// How many terms of size expressions this thread has put in order so far.
uint64_t terms_handled();

}  // namespace opcast
