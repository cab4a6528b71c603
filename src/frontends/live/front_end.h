// The front end for a live model whose Python opcast walked itself.
#pragma once

#include <memory>

#include "driver/front_end.h"
#include "frontends/live/tape.h"

namespace opcast::live {

FrontEnd live_front_end(std::shared_ptr<const Tape> tape);

}  // namespace opcast::live
