// Replays each input that once showed a bug: regressions/TARGET/NAME.
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

#include "targets.h"

namespace opcast {
namespace {

TEST(Fuzz, OldFindingsStayFixed) {
  int count = 0;
  for (const FuzzTarget& target : fuzz_targets()) {
    const auto folder = std::filesystem::path("fuzz/regressions") / target.name;
    if (!std::filesystem::exists(folder)) continue;
    for (const auto& entry : std::filesystem::directory_iterator(folder)) {
      std::ifstream file(entry.path(), std::ios::binary);
      const std::string input(std::istreambuf_iterator<char>(file), {});
      EXPECT_NO_THROW(run_fuzz_target(target, input)) << entry.path();
      ++count;
    }
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace opcast
