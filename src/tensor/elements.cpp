#include "tensor/elements.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <typeinfo>
#include <utility>

#include "tensor/convert.h"
#include "tensor/strided.h"

namespace opcast {
namespace {

size_t bytes_of(int64_t count, DType dtype) {
  return static_cast<size_t>(count) * byte_size(dtype);
}

class Stored final : public Elements {
 public:
  Stored(DType dtype, StoragePtr storage, bool is_computed)
      : Elements(dtype, {}), storage_(std::move(storage)), is_computed_(is_computed) {}

  void read(int64_t first, int64_t count, std::byte* into) const override {
    storage_->read(bytes_of(first, dtype()), {into, bytes_of(count, dtype())});
  }
  const std::byte* memory() const override { return storage_->memory(); }
  bool is_computed() const override { return is_computed_; }
  void verify() const override { storage_->verify(); }

 private:
  // Tied live tensors are borrowed one by one, so their address is what they share.
  const void* identity() const {
    return memory() ? static_cast<const void*>(memory()) : storage_.get();
  }
  bool same_step(const Elements& other) const override {
    return identity() == static_cast<const Stored&>(other).identity();
  }
  size_t step_hash() const override { return std::hash<const void*>()(identity()); }

  StoragePtr storage_;
  bool is_computed_;
};

class Converted final : public Elements {
 public:
  Converted(ElementsPtr source, DType dtype) : Elements(dtype, {std::move(source)}) {}

  void read(int64_t first, int64_t count, std::byte* into) const override {
    const Elements& source = *sources().front();
    const DType from = source.dtype();
    if (const std::byte* memory = source.memory()) {
      return convert_elements(from, memory + bytes_of(first, from), dtype(), into, count);
    }
    const int64_t block = std::min(count, int64_t{1} << (source.is_scattered() ? 22 : 16));
    std::vector<std::byte> buffer(bytes_of(block, from));
    for (int64_t done = 0; done < count; done += block) {
      const int64_t length = std::min(block, count - done);
      source.read(first + done, length, buffer.data());
      convert_elements(from, buffer.data(), dtype(), into + bytes_of(done, dtype()), length);
    }
  }

 private:
  bool same_step(const Elements&) const override { return true; }
};

class Scaled final : public Elements {
 public:
  Scaled(const ElementsPtr& source, Floats factors, int64_t run)
      : Elements(source->dtype(), {source}), factors_(std::move(factors)), run_(run) {}

  void read(int64_t first, int64_t count, std::byte* into) const override {
    sources().front()->read(first, count, into);
    std::array<double, kBlock> wide;
    auto* wide_bytes = reinterpret_cast<std::byte*>(wide.data());
    for (int64_t done = 0; done < count; done += kBlock) {
      const int64_t length = std::min(kBlock, count - done);
      std::byte* block = into + bytes_of(done, dtype());
      convert_elements(dtype(), block, DType::F64, wide_bytes, length);
      scale(wide.data(), first + done, length);
      convert_elements(DType::F64, wide_bytes, dtype(), block, length);
    }
  }

 private:
  static constexpr int64_t kBlock = 1024;

  void scale(double* values, int64_t first, int64_t count) const {
    size_t which = static_cast<size_t>(first / run_) % factors_.size();
    int64_t left_in_run = run_ - first % run_;
    for (int64_t i = 0; i < count; left_in_run = run_) {
      const double factor = factors_[which];
      for (const int64_t end = std::min(count, i + left_in_run); i < end; ++i) values[i] *= factor;
      if (++which == factors_.size()) which = 0;
    }
  }
  bool same_step(const Elements& other) const override {
    const auto& scaled = static_cast<const Scaled&>(other);
    return run_ == scaled.run_ && factors_ == scaled.factors_;
  }

  Floats factors_;
  int64_t run_;
};

class Joined final : public Elements {
 public:
  Joined(DType dtype, std::vector<ElementsPtr> parts, Ints runs)
      : Elements(dtype, std::move(parts)), ends_(std::move(runs)) {
    std::partial_sum(ends_.begin(), ends_.end(), ends_.begin());
  }

  void read(int64_t first, int64_t count, std::byte* into) const override {
    // A part's share of any range is one range of that part, so each part is read once.
    const int64_t period = ends_.back();
    std::vector<std::byte> share;
    for (size_t part = 0; part < ends_.size(); ++part) {
      const int64_t start = part == 0 ? 0 : ends_[part - 1];
      const int64_t run = ends_[part] - start;
      const auto taken_before = [&](int64_t position) {
        return position / period * run + std::clamp<int64_t>(position % period - start, 0, run);
      };
      const int64_t begin = taken_before(first);
      const int64_t end = taken_before(first + count);
      if (begin == end) continue;
      share.resize(bytes_of(end - begin, dtype()));
      sources()[part]->read(begin, end - begin, share.data());
      for (int64_t i = begin; i < end;) {
        const int64_t length = std::min(run - i % run, end - i);
        const int64_t position = i / run * period + start + i % run;
        std::copy_n(share.data() + bytes_of(i - begin, dtype()), bytes_of(length, dtype()),
                    into + bytes_of(position - first, dtype()));
        i += length;
      }
    }
  }

 private:
  bool same_step(const Elements& other) const override {
    return ends_ == static_cast<const Joined&>(other).ends_;
  }

  Ints ends_;
};

class Sealed final : public Elements {
 public:
  explicit Sealed(const ElementsPtr& source) : Elements(source->dtype(), {source}) {}

  void read(int64_t first, int64_t count, std::byte* into) const override {
    sources().front()->read(first, count, into);
  }
  const std::byte* memory() const override { return sources().front()->memory(); }
  bool is_sealed() const override { return true; }

 private:
  bool same_step(const Elements&) const override { return true; }
};

}  // namespace

Elements::Elements(DType dtype, std::vector<ElementsPtr> sources)
    : dtype_(dtype), sources_(std::move(sources)) {
  for (const ElementsPtr& source : sources_) steps_ += source->steps();
}

bool Elements::is_scattered() const {
  return std::ranges::any_of(sources_, [](const auto& source) { return source->is_scattered(); });
}

bool Elements::is_computed() const {
  return std::ranges::all_of(sources_, [](const auto& source) { return source->is_computed(); });
}

void Elements::verify() const {
  for (const ElementsPtr& source : sources_) source->verify();
}

bool Elements::is_sealed() const {
  return std::ranges::any_of(sources_, [](const auto& source) { return source->is_sealed(); });
}

const void* Elements::family() const {
  return sources_.size() == 1 ? sources_.front()->family() : nullptr;
}

void Elements::release() const {
  for (const ElementsPtr& source : sources_) source->release();
}

bool Elements::same_recipe(const Elements& other) const {
  if (this == &other) return true;
  return typeid(*this) == typeid(other) && dtype_ == other.dtype_ && same_step(other) &&
         std::ranges::equal(sources_, other.sources_,
                            [](const auto& a, const auto& b) { return a->same_recipe(*b); });
}

size_t Elements::recipe_hash() const {
  size_t hash = mix_hash(static_cast<size_t>(dtype_), step_hash());
  for (const ElementsPtr& source : sources_) hash = mix_hash(hash, source->recipe_hash());
  return hash;
}

ElementsPtr stored_elements(DType dtype, StoragePtr storage, bool is_computed) {
  return std::make_shared<Stored>(dtype, std::move(storage), is_computed);
}

ElementsPtr cast_elements(ElementsPtr source, DType dtype) {
  if (dynamic_cast<const Converted*>(source.get()) != nullptr) {
    const ElementsPtr original = source->sources().front();
    if (holds_exactly(source->dtype(), original->dtype())) source = original;
  }
  if (source->dtype() == dtype) return source;
  return std::make_shared<Converted>(std::move(source), dtype);
}

ElementsPtr scaled_elements(const ElementsPtr& source, Floats factors, int64_t run) {
  return std::make_shared<Scaled>(source, std::move(factors), run);
}

ElementsPtr joined_elements(std::vector<ElementsPtr> parts, Ints runs) {
  const DType dtype = parts.front()->dtype();
  return std::make_shared<Joined>(dtype, std::move(parts), std::move(runs));
}

Tensor sealed(const Tensor& tensor) {
  // The seal goes beneath a view, so that the writer still sees a transpose for what it is.
  View view = view_of(tensor.shared_elements(), tensor.shape());
  view.source = std::make_shared<Sealed>(view.source);
  return {tensor.dtype(), tensor.shape(), viewed_elements(view)};
}

bool is_transposed(const Tensor& tensor) {
  return tensor.rank() == 2 && tensor.elements().is_scattered() &&
         !tensor.permuted({1, 0}).elements().is_scattered();
}

}  // namespace opcast
