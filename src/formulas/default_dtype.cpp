#include "formulas/default_dtype.h"

#include <utility>

namespace opcast {
namespace {

DType& current() {
  thread_local DType dtype = DType::F32;
  return dtype;
}

}  // namespace

DType default_dtype() { return current(); }

DType default_complex_dtype() { return current() == DType::F64 ? DType::C128 : DType::C64; }

DefaultDTypeScope::DefaultDTypeScope(DType dtype) : outer_(std::exchange(current(), dtype)) {}

DefaultDTypeScope::~DefaultDTypeScope() { current() = outer_; }

}  // namespace opcast
