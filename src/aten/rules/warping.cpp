// grid_sample and affine_grid.
#include <array>

#include "aten/rule.h"
#include "formulas/sampling.h"

namespace opcast {
namespace {

const char* choice(const Arg& code, const std::array<const char*, 3>& names) {
  require(code.integer() >= 0 && code.integer() < 3, "unknown interpolation or padding mode");
  return names[code.integer()];
}

// GridSample pads the point of a cubic sample where PyTorch pads its taps, and cannot reflect
// about a single pixel.
bool fits_grid_sample_op(Value x, const GridSampling& how) {
  if (how.mode == "cubic" && how.padding_mode != "zeros") return false;
  if (how.padding_mode != "reflection" || !how.align_corners) return true;
  for (int64_t axis = 2; axis < x.rank(); ++axis) {
    if (x.dim(axis) == 1) return false;
  }
  return true;
}

Arg lower_grid_sampler(const Call& c) {
  const Value x = c.self();
  const Value grid = c.tensor("grid");
  require(x.rank() >= 4 && grid.rank() == x.rank(), "the grid does not fit the input");
  const GridSampling how{choice(c["interpolation_mode"], {"linear", "nearest", "cubic"}),
                         choice(c["padding_mode"], {"zeros", "border", "reflection"}),
                         c.flag("align_corners")};
  if (!fits_grid_sample_op(x, how)) return sample_grid(x, grid, how);
  return emit(Op::GridSample, {x, grid},
              {{"mode", how.mode},
               {"padding_mode", how.padding_mode},
               {"align_corners", how.align_corners}});
}

// The centres of `size` pixels, between -1 and 1.
Value pixel_centres(Builder& b, const Dim& size, bool align_corners, DType dtype) {
  const Value doubled = cast(iota(b, size) * 2 - (size - 1), dtype);
  return doubled / (align_corners ? max(size - 1, 1) : size);
}

Arg lower_affine_grid(const Call& c) {
  const Value theta = c.tensor("theta");
  const Dims size = c["size"].dims();
  const int64_t rank = std::ssize(size) - 2;
  require((rank == 2 || rank == 3) && theta.rank() == 3, "expected a batch of 2-D or 3-D maps");
  const Value map = cast(theta, compute_type(theta.dtype()));
  const auto column = [&](int64_t i) {
    return unsqueeze(select(map, 2, i), axis_range(1, rank + 1));
  };
  Value grid = column(rank);
  for (int64_t i = 0; i < rank; ++i) {
    const Value centres =
        pixel_centres(c.builder(), size[i + 2], c.flag("align_corners"), map.dtype());
    grid = grid + unsqueeze(centres, axis_range(1, rank + 1 - i)) * column(rank - 1 - i);
  }
  return cast(grid, theta.dtype());
}

}  // namespace

void add_warping_rules(LoweringRules& rules) {
  rules.add({"grid_sampler", "grid_sampler_2d", "grid_sampler_3d"}, lower_grid_sampler);
  rules.add("affine_grid_generator", lower_affine_grid);
}

}  // namespace opcast
