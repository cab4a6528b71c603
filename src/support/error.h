// The ways in which a compilation ends early. Each maps to one exit status and one Python class.
#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include "support/text.h"

namespace opcast {

class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// An option or input spec makes no sense.
class UsageError : public Error {
 public:
  using Error::Error;
};

// A file is missing, damaged, past a limit or not what it should be.
class FormatError : public Error {
 public:
  using Error::Error;
};

// The output cannot be written.
class WriteError : public Error {
 public:
  using Error::Error;
};

// The user asked to stop.
class Interrupted : public Error {
 public:
  Interrupted() : Error("interrupted") {}
};

// opcast broke one of its own invariants.
class InternalError : public Error {
 public:
  explicit InternalError(const std::string& what)
      : Error("internal error (a bug in opcast, please report it): " + what) {}
};

// IR was built from a missing operand, or from one of the wrong type. A front end that passes a
// file's nodes on unchecked catches this, and blames the file.
class IllTyped : public InternalError {
 public:
  explicit IllTyped(const std::string& fault) : InternalError(fault), fault_(fault) {}
  const std::string& fault() const { return fault_; }

 private:
  std::string fault_;
};

// One operation cannot be expressed. The stage that catches this knows where it came from, and
// either tries another way or turns it into a Refusal.
class Declined : public Error {
 public:
  Declined(const std::string& reason, std::string advice)
      : Error(reason), advice_(std::move(advice)) {}
  const std::string& advice() const { return advice_; }

 private:
  std::string advice_;
};

[[noreturn]] void decline(const std::string& reason, std::string advice = {});

// Declines unless `condition` holds. Use it for anything that a model file can get wrong.
inline void require(bool condition, const char* reason, const char* advice = "") {
  if (!condition) decline(reason, advice);
}

// Throws InternalError unless `condition` holds. No input may be able to trigger it.
void check_invariant(bool condition, const char* what);

}  // namespace opcast
