#include "support/error.h"

namespace opcast {

void decline(const std::string& reason, std::string advice) {
  throw Declined(reason, std::move(advice));
}

void check_invariant(bool condition, const char* what) {
  if (!condition) throw InternalError(what);
}

}  // namespace opcast
