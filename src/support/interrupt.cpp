#include "support/interrupt.h"

#include <chrono>
#include <utility>

#include "support/error.h"

namespace opcast {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kPollInterval(10);

thread_local InterruptScope* current_scope = nullptr;
thread_local Clock::time_point next_poll;

}  // namespace

InterruptScope::InterruptScope(std::function<bool()> should_stop)
    : should_stop_(std::move(should_stop)), outer_(std::exchange(current_scope, this)) {
  next_poll = {};
}

InterruptScope::~InterruptScope() { current_scope = outer_; }

void poll_interrupt() {
  if (current_scope == nullptr) return;
  const Clock::time_point now = Clock::now();
  if (now < next_poll) return;
  if (current_scope->should_stop_()) throw Interrupted();
  next_poll = now + kPollInterval;
}

}  // namespace opcast
