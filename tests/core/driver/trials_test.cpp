#include "driver/trials.h"

#include <gtest/gtest.h>

#include "driver/passes.h"
#include "ir/copy.h"
#include "ir/text.h"
#include "targets/target.h"

namespace opcast {
namespace {

constexpr const char* kModel = R"(graph(%x: float32[n,4], %flag: bool[]) {
  %0: float32[n,4] = Erf(%x)
  %1: float32[n,4] = Round(%0)
  %2: float32[n,4] = Softmax(%1) {axis=0}
  %3: bool[n,4] = IsNaN(%2)
  %4: bool[n,4] = And(%3, %flag)
  return %2 as "y", %4 as "mask"
})";

template <typename Items>
std::string text_of(const Items& items) {
  std::string text;
  for (const auto& item : items) text += cat(item, "\n");
  return text;
}

Trials::Outcome compiled_alone(const FrontEnd& model, const CompileOptions& options) {
  try {
    return {{}, compile(model, options).notes};
  } catch (const UnsupportedError& error) {
    return {error.refusals(), {}};
  }
}

TEST(Trials, AgreeWithCompilingAloneAndLowerOnce) {
  const FrontEnd model = [](const FrontEndOptions&, Diagnostics&) { return parse_graph(kModel); };
  int lowerings = 0;
  const FrontEnd counted = [&](const FrontEndOptions& options, Diagnostics& diagnostics) {
    ++lowerings;
    return model(options, diagnostics);
  };
  Trials trials(counted);
  int refused = 0;
  int noted = 0;
  for (const std::string& name : builtin_target_names()) {
    CompileOptions options = {.target = name, .suggest_opset = false};
    options.loaded_target = target_of(options);
    for (const int opset : {7, 8, 9, 11, 13, 17, 21}) {
      options.opset = opset;
      const Trials::Outcome alone = compiled_alone(model, options);
      EXPECT_EQ(text_of(trials.outcome(options).refusals), text_of(alone.refusals)) << name;
      EXPECT_EQ(text_of(trials.outcome(options).notes), text_of(alone.notes)) << name;
      refused += alone.refusals.empty() ? 0 : 1;
      noted += alone.notes.empty() ? 0 : 1;
    }
  }
  EXPECT_EQ(lowerings, 1);
  EXPECT_GT(refused, 0);
  EXPECT_GT(noted, 0);
}

TEST(Trials, LowerAgainWhereTheFrontEndGetsAnotherAnswer) {
  int lowerings = 0;
  const FrontEnd model = [&](const FrontEndOptions& options, Diagnostics& diagnostics) {
    ++lowerings;
    if (!options.has_optional_type()) diagnostics.refuse({nullptr, "", "no optional type", ""});
    return parse_graph(kModel);
  };
  EXPECT_EQ(lowest_opset(model, {}), 15);
  EXPECT_EQ(lowerings, 2);
}

TEST(Trials, AreNotMadeWhenTheFrontEndGivesUp) {
  int lowerings = 0;
  const FrontEnd model = [&](const FrontEndOptions&, Diagnostics&) -> std::unique_ptr<Graph> {
    ++lowerings;
    throw UnsupportedError({{nullptr, "", "past a limit", ""}});
  };
  EXPECT_THROW(compile(model, {}), UnsupportedError);
  EXPECT_EQ(lowerings, 1);
}

TEST(CopyGraph, SharesNoNodeAndRepeatsNoAnonymousSize) {
  const std::unique_ptr<Graph> graph = parse_graph(kModel);
  const Dim taken = graph->new_symbol();
  const std::string text = print_graph(*graph);
  const std::unique_ptr<Graph> copy = copy_graph(*graph);
  EXPECT_EQ(print_graph(*copy), text);
  EXPECT_NE(copy->new_symbol(), taken);
  copy->body.results[0]->producer->op = Op::LogSoftmax;
  EXPECT_NE(print_graph(*copy), text);
  EXPECT_EQ(print_graph(*graph), text);
}

}  // namespace
}  // namespace opcast
