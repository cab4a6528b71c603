// torch.get_default_dtype(): the type of a Python float, and of a factory that is given none.
#pragma once

#include "tensor/dtype.h"

namespace opcast {

// It is float32 unless a scope on this thread says otherwise.
DType default_dtype();
DType default_complex_dtype();

class DefaultDTypeScope {
 public:
  explicit DefaultDTypeScope(DType dtype);
  ~DefaultDTypeScope();
  DefaultDTypeScope(const DefaultDTypeScope&) = delete;
  DefaultDTypeScope& operator=(const DefaultDTypeScope&) = delete;

 private:
  DType outer_;
};

}  // namespace opcast
