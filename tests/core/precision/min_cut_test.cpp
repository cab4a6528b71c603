#include "precision/min_cut.h"

#include <algorithm>
#include <random>

#include <gtest/gtest.h>

namespace opcast {
namespace {

using Groups = std::vector<std::vector<size_t>>;

int64_t groups_cut(const std::vector<Side>& sides, const Groups& groups) {
  return std::ranges::count_if(groups, [&](const std::vector<size_t>& group) {
    return std::ranges::any_of(group, [&](size_t item) { return sides[item] != sides[group[0]]; });
  });
}

TEST(MinCut, NoOtherPlacingCutsFewerGroups) {
  constexpr size_t kFree = 7;
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed)
  for (int round = 0; round < 100; ++round) {
    std::vector<Side> sides(kFree, Side::Free);
    sides.insert(sides.end(), {Side::Wide, Side::Wide, Side::Narrow, Side::Narrow});
    Groups groups(12);
    for (std::vector<size_t>& group : groups) {
      group.resize(2 + random() % 3);
      for (size_t& item : group) item = random() % sides.size();
    }
    std::vector<Side> tried = sides;
    int64_t fewest = std::ssize(groups);
    for (unsigned choice = 0; choice < 1U << kFree; ++choice) {
      for (size_t i = 0; i < kFree; ++i)
        tried[i] = (choice >> i & 1) != 0 ? Side::Wide : Side::Narrow;
      fewest = std::min(fewest, groups_cut(tried, groups));
    }
    cut_fewest_groups(sides, groups);
    ASSERT_EQ(std::ranges::count(sides, Side::Free), 0);
    ASSERT_TRUE(std::equal(sides.begin() + kFree, sides.end(), tried.begin() + kFree));
    ASSERT_EQ(groups_cut(sides, groups), fewest);
  }
}

}  // namespace
}  // namespace opcast
