// The recipes behind Tensor: each gives a flat run of elements, any part of it on request.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "support/hash.h"
#include "tensor/tensor.h"

namespace opcast {

class Elements;
using ElementsPtr = std::shared_ptr<const Elements>;

// Immutable, and safe to read from several threads.
class Elements {
 public:
  Elements(DType dtype, std::vector<ElementsPtr> sources);
  virtual ~Elements() = default;

  DType dtype() const { return dtype_; }
  const std::vector<ElementsPtr>& sources() const { return sources_; }
  // How many recipes one read goes through at most. Callers keep it small.
  int64_t steps() const { return steps_; }

  virtual void read(int64_t first, int64_t count, std::byte* into) const = 0;
  // The elements, if they lie in memory in order; else null.
  virtual const std::byte* memory() const { return nullptr; }
  // Whether it jumps about in its storage, so that few large reads beat many small ones.
  virtual bool is_scattered() const;
  // Whether it draws only on bytes that opcast made, and on no weight.
  virtual bool is_computed() const;
  // Throws FormatError if a storage that it draws on is damaged.
  virtual void verify() const;
  // Whether the file must hold these very elements, so that no node on them may be folded.
  virtual bool is_sealed() const;
  // Recipes that share work, as a weight's integers and its scales do, are one family. The writer
  // reads them one after another, and then lets them drop what they kept. Null for no family.
  virtual const void* family() const;
  virtual void release() const;

  bool same_recipe(const Elements& other) const;
  size_t recipe_hash() const;

 private:
  // `other` is of the same class.
  virtual bool same_step(const Elements& other) const = 0;
  virtual size_t step_hash() const { return 0; }

  DType dtype_;
  std::vector<ElementsPtr> sources_;
  int64_t steps_ = 1;
};

ElementsPtr stored_elements(DType dtype, StoragePtr storage, bool is_computed = false);
ElementsPtr cast_elements(ElementsPtr source, DType dtype);
// Each factor in turn applies to `run` elements, and then the factors start over.
ElementsPtr scaled_elements(const ElementsPtr& source, Floats factors, int64_t run);
// Takes `runs[i]` elements from each part in turn, and then starts over. No run is empty.
ElementsPtr joined_elements(std::vector<ElementsPtr> parts, Ints runs);

// The same elements, which no fold will widen, move or copy.
Tensor sealed(const Tensor& tensor);

// Whether it is a scattered matrix whose transpose reads in order.
bool is_transposed(const Tensor& tensor);

}  // namespace opcast
