#include "tensor/strided.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace opcast {
namespace {

// The steps count elements: `from` in the source, `to` in the destination.
struct Axis {
  int64_t size, from, to;
  friend bool operator==(const Axis&, const Axis&) = default;
};
using Box = std::vector<Axis>;

template <int64_t kItem>
void copy_tile(const std::byte* source, std::byte* into, Axis outer, Axis inner) {
  for (int64_t i = 0; i < outer.size; ++i) {
    for (int64_t j = 0; j < inner.size; ++j) {
      std::memcpy(into + (i * outer.to + j * inner.to) * kItem,
                  source + (i * outer.from + j * inner.from) * kItem, kItem);
    }
  }
}

#ifdef __x86_64__
// Of 4-byte elements, with sizes that are multiples of four.
void transpose_tile(const std::byte* source, std::byte* into, Axis outer, Axis inner) {
  for (int64_t i = 0; i < outer.size; i += 4) {
    for (int64_t j = 0; j < inner.size; j += 4) {
      const auto* in = reinterpret_cast<const float*>(source + (i + j * inner.from) * 4);
      auto* out = reinterpret_cast<float*>(into + (i * outer.to + j) * 4);
      __m128 a = _mm_loadu_ps(in);
      __m128 b = _mm_loadu_ps(in + inner.from);
      __m128 c = _mm_loadu_ps(in + 2 * inner.from);
      __m128 d = _mm_loadu_ps(in + 3 * inner.from);
      _MM_TRANSPOSE4_PS(a, b, c, d);
      _mm_storeu_ps(out, a);
      _mm_storeu_ps(out + outer.to, b);
      _mm_storeu_ps(out + 2 * outer.to, c);
      _mm_storeu_ps(out + 3 * outer.to, d);
    }
  }
}
#endif

using TileCopier = void (*)(const std::byte*, std::byte*, Axis, Axis);

TileCopier tile_copier(int64_t item, [[maybe_unused]] Axis outer, [[maybe_unused]] Axis inner) {
#ifdef __x86_64__
  if (item == 4 && outer.from == 1 && inner.to == 1 && outer.size % 4 == 0 && inner.size % 4 == 0) {
    return transpose_tile;
  }
#endif
  switch (item) {
    case 1:
      return copy_tile<1>;
    case 2:
      return copy_tile<2>;
    case 4:
      return copy_tile<4>;
    case 8:
      return copy_tile<8>;
    default:
      return copy_tile<16>;
  }
}

// Works in tiles, so that both sides use whole cache lines.
void copy_plane(const std::byte* source, std::byte* into, Axis outer, Axis inner, int64_t item) {
  if (inner.from == 1 && inner.to == 1) {
    for (int64_t i = 0; i < outer.size; ++i) {
      std::memcpy(into + i * outer.to * item, source + i * outer.from * item,
                  static_cast<size_t>(inner.size * item));
    }
    return;
  }
  constexpr int64_t kTile = 32;
  for (int64_t i = 0; i < outer.size; i += kTile) {
    const Axis rows{std::min(kTile, outer.size - i), outer.from, outer.to};
    for (int64_t j = 0; j < inner.size; j += kTile) {
      const Axis columns{std::min(kTile, inner.size - j), inner.from, inner.to};
      tile_copier(item, rows, columns)(source + (i * outer.from + j * inner.from) * item,
                                       into + (i * outer.to + j * inner.to) * item, rows, columns);
    }
  }
}

void copy_axes(const std::byte* source, std::byte* into, std::span<const Axis> axes, int64_t item) {
  if (axes.size() == 2) return copy_plane(source, into, axes[0], axes[1], item);
  for (int64_t i = 0; i < axes[0].size; ++i) {
    copy_axes(source + i * axes[0].from * item, into + i * axes[0].to * item, axes.subspan(1),
              item);
  }
}

void copy_box(const std::byte* source, std::byte* into, Box box, int64_t item) {
  std::erase_if(box, [](const Axis& axis) { return axis.size == 1; });
  while (box.size() < 2) box.insert(box.begin(), Axis{1, 0, 0});
  // The innermost plane pairs the destination's fastest axis with the source's.
  std::sort(box.begin(), box.end() - 1,
            [](const Axis& a, const Axis& b) { return std::abs(a.from) > std::abs(b.from); });
  copy_axes(source, into, box, item);
}

class Strided final : public Elements {
 public:
  Strided(const ElementsPtr& source, int64_t offset, Box axes)
      : Elements(source->dtype(), {source}), offset_(offset), axes_(std::move(axes)) {}

  void read(int64_t first, int64_t count, std::byte* into) const override {
    if (is_run()) return source().read(offset_ + first, count, into);
    std::vector<std::byte> scratch;
    // A range is a few boxes: each time, the largest one that starts here and fits.
    while (count > 0) {
      size_t outermost = 0;
      while (first % axes_[outermost].to != 0 || count < axes_[outermost].to) ++outermost;
      Box box(axes_.begin() + static_cast<ptrdiff_t>(outermost), axes_.end());
      Axis& top = box.front();
      top.size = std::min(top.size - first / top.to % top.size, count / top.to);
      int64_t start = offset_;
      for (const Axis& axis : axes_) start += first / axis.to % axis.size * axis.from;
      const int64_t length = top.size * top.to;
      read_box(start, box, into, scratch);
      first += length;
      count -= length;
      into += length * item();
    }
  }

  const std::byte* memory() const override {
    return is_run() && source().memory() ? source().memory() + offset_ * item() : nullptr;
  }

  bool is_scattered() const override {
    const auto longest_first = [](const Axis& a, const Axis& b) { return a.from > b.from; };
    return !source().memory() &&
           (!std::ranges::is_sorted(axes_, longest_first) || source().is_scattered());
  }

  // Succeeds if each of the axes here is split into whole axes of `shape`.
  std::optional<View> with_shape(const Ints& shape) const {
    View view{sources().front(), offset_, shape, Ints(shape.size())};
    auto axis = axes_.rbegin();
    int64_t covered = 1;
    for (size_t i = shape.size(); i-- > 0;) {
      if (shape[i] == 1) continue;
      if (shape[i] == 0 || axis == axes_.rend() || axis->size % (covered * shape[i]) != 0) {
        return std::nullopt;
      }
      view.strides[i] = axis->from * covered;
      covered *= shape[i];
      if (covered == axis->size) {
        ++axis;
        covered = 1;
      }
    }
    return view;
  }

 private:
  const Elements& source() const { return *sources().front(); }
  int64_t item() const { return static_cast<int64_t>(byte_size(dtype())); }
  bool is_run() const { return axes_.size() == 1 && axes_.front().from == 1; }

  // Fetches the stretch of the source that the box touches, after halving the box until that is
  // short and mostly wanted. The halves go in the source's order, which keeps its checksum free.
  void read_box(int64_t start, Box& box, std::byte* into, std::vector<std::byte>& scratch) const {
    if (const std::byte* memory = source().memory()) {
      return copy_box(memory + start * item(), into, box, item());
    }
    int64_t low = start;
    int64_t high = start;
    int64_t wanted = 1;
    Axis* widest = nullptr;
    for (Axis& axis : box) {
      (axis.from < 0 ? low : high) += (axis.size - 1) * axis.from;
      if (axis.from != 0) wanted *= axis.size;
      if (axis.size > 1 && (!widest || std::abs(axis.from) > std::abs(widest->from)))
        widest = &axis;
    }
    const int64_t stretch = high - low + 1;
    const int64_t most_bytes = int64_t{1} << (source().is_scattered() ? 24 : 19);
    if (stretch * item() <= std::min(most_bytes, 2 * wanted * item() + 4096)) {
      scratch.resize(std::max(scratch.size(), static_cast<size_t>(stretch * item())));
      source().read(low, stretch, scratch.data());
      return copy_box(scratch.data() + (start - low) * item(), into, box, item());
    }
    const Axis whole = *widest;
    const int64_t half = whole.size > 32 ? (whole.size / 2 + 15) / 16 * 16 : whole.size / 2;
    widest->size = half;
    read_box(start, box, into, scratch);
    widest->size = whole.size - half;
    read_box(start + half * whole.from, box, into + half * whole.to * item(), scratch);
    *widest = whole;
  }

  bool same_step(const Elements& other) const override {
    const auto& strided = static_cast<const Strided&>(other);
    return offset_ == strided.offset_ && axes_ == strided.axes_;
  }
  size_t step_hash() const override { return static_cast<size_t>(offset_); }

  int64_t offset_;
  Box axes_;  // never empty; neighbours that can merge are merged
};

}  // namespace

Ints row_major_strides(const Ints& shape) {
  Ints strides(shape.size(), 1);
  for (size_t i = shape.size(); i-- > 1;) strides[i - 1] = strides[i] * shape[i];
  return strides;
}

View view_of(const ElementsPtr& elements, const Ints& shape) {
  if (const auto* strided = dynamic_cast<const Strided*>(elements.get())) {
    if (std::optional<View> view = strided->with_shape(shape)) return *std::move(view);
  }
  return {elements, 0, shape, row_major_strides(shape)};
}

ElementsPtr viewed_elements(const View& view) {
  const Ints steps = row_major_strides(view.shape);
  Box axes;
  for (size_t i = 0; i < view.shape.size(); ++i) {
    if (view.shape[i] == 0) return view.source;
    if (view.shape[i] == 1) continue;
    Axis axis{view.shape[i], view.strides[i], steps[i]};
    if (!axes.empty() && axes.back().from == axis.from * axis.size) {
      axis.size *= axes.back().size;
      axes.pop_back();
    }
    axes.push_back(axis);
  }
  if (axes.empty()) axes.push_back({1, 1, 1});
  if (view.offset == 0 && axes.size() == 1 && axes.front().from == 1) return view.source;
  return std::make_shared<Strided>(view.source, view.offset, std::move(axes));
}

}  // namespace opcast
