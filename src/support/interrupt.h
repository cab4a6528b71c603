// Lets the host stop a long compilation or write.
#pragma once

#include <functional>

namespace opcast {

// While alive, `poll_interrupt` on this thread asks `should_stop`, at most every few milliseconds.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<bool()> should_stop);
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;

 private:
  friend void poll_interrupt();
  std::function<bool()> should_stop_;
  InterruptScope* outer_;
};

// Throws Interrupted if the host wants to stop. Cheap enough to call once per node.
void poll_interrupt();

}  // namespace opcast
