#include "optimise/shuffle.h"

#include <algorithm>
#include <utility>

#include "optimise/match.h"

namespace opcast {
namespace {

// Holds at every size, because it is checked by multiplying back.
std::optional<Dim> exact_quotient(const Dim& a, const Dim& b) {
  if (a == b) return Dim(1);
  if (b == 0) return std::nullopt;
  const Dim quotient = floor_div(a, b);
  if (quotient * b != a) return std::nullopt;
  return quotient;
}

Dims permuted(const Dims& shape, const Ints& order) {
  Dims result;
  for (const int64_t axis : order) result.push_back(shape[static_cast<size_t>(axis)]);
  return result;
}

}  // namespace

Shuffle::Shuffle(const Dims& shape) : factors_{{product(shape), 0}} {}

bool Shuffle::transpose(const Dims& shape, const Ints& order) {
  Factors factors = factors_;
  std::vector<size_t> ends;  // of each axis's factors
  size_t next = 0;
  for (Dim wanted : shape) {
    for (; wanted != 1; ++next) {
      if (next == factors.size()) return false;
      const Factor factor = factors[next];
      if (const std::optional<Dim> rest = exact_quotient(wanted, factor.size)) {
        wanted = *rest;
        continue;
      }
      const std::optional<Dim> inner = exact_quotient(factor.size, wanted);
      if (!inner) return false;
      for (Factor& other : factors) other.place += other.place > factor.place ? 1 : 0;
      factors[next].size = std::exchange(wanted, 1);
      factors.insert(factors.begin() + static_cast<ptrdiff_t>(next) + 1,
                     {*inner, factor.place + 1});
    }
    ends.push_back(next);
  }
  if (next != factors.size()) return false;

  factors_.clear();
  for (const int64_t axis : order) {
    const auto index = static_cast<size_t>(axis);
    for (size_t i = index == 0 ? 0 : ends[index - 1]; i < ends[index]; ++i) {
      factors_.push_back(factors[i]);
    }
  }
  merge_neighbours(factors_);
  return true;
}

void Shuffle::merge_neighbours(Factors& factors) {
  for (size_t i = factors.size(); i-- > 1;) {
    const Factor inner = factors[i];
    if (inner.place != factors[i - 1].place + 1) continue;
    factors[i - 1].size = factors[i - 1].size * inner.size;
    factors.erase(factors.begin() + static_cast<ptrdiff_t>(i));
    for (Factor& other : factors) other.place -= other.place > inner.place ? 1 : 0;
  }
}

std::optional<std::vector<Ints>> Shuffle::axes_of(const Factors& factors, const Dims& shape) {
  std::vector<Ints> axes(factors.size());
  size_t next = 0;
  for (size_t i = 0; i < factors.size(); ++i) {
    Dim covered = 1;
    const bool is_last = i + 1 == factors.size();
    for (; next < shape.size() && (is_last || covered != factors[i].size); ++next) {
      covered = covered * shape[next];
      axes[i].push_back(static_cast<int64_t>(next));
    }
    if (covered != factors[i].size) return std::nullopt;
  }
  return axes;
}

Shuffle::Plan Shuffle::cheapest_plan(const Dims& from, const Dims& to) const {
  if (factors_.size() <= 1) return {from, {}, reshape_cost(from, to)};
  Factors in_source = factors_;
  std::ranges::sort(in_source, {}, &Factor::place);

  // `axes` has each factor's axes of `shape`, in the source's order.
  const auto plan_for = [&](Dims shape, const std::vector<Ints>& axes) {
    Ints order;
    for (const Factor& factor : factors_) {
      order.insert(order.end(), axes[factor.place].begin(), axes[factor.place].end());
    }
    const int cost = reshape_cost(from, shape) + 1 + reshape_cost(permuted(shape, order), to);
    return Plan{std::move(shape), std::move(order), cost};
  };
  const auto plan_for_sizes = [&](const std::vector<Dims>& sizes) {
    Dims shape;
    std::vector<Ints> axes(sizes.size());
    for (size_t place = 0; place < sizes.size(); ++place) {
      for (const Dim& size : sizes[place]) {
        axes[place].push_back(std::ssize(shape));
        shape.push_back(size);
      }
    }
    return plan_for(std::move(shape), axes);
  };

  std::vector<Plan> plans;
  if (const auto axes = axes_of(in_source, from)) plans.push_back(plan_for(from, *axes));
  std::vector<Dims> sizes(factors_.size());
  if (const auto axes = axes_of(factors_, to)) {
    for (size_t i = 0; i < sizes.size(); ++i) sizes[factors_[i].place] = permuted(to, (*axes)[i]);
    plans.push_back(plan_for_sizes(sizes));
  }
  for (const Factor& factor : factors_) sizes[factor.place] = {factor.size};
  plans.push_back(plan_for_sizes(sizes));
  return *std::ranges::min_element(plans, {}, &Plan::cost);
}

}  // namespace opcast
