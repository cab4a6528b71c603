#include "ir/text.h"

#include <gmock/gmock.h>

#include "builder/verify.h"
#include "support/error.h"

namespace opcast {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr const char* kEveryForm =
    R"(graph(%x: float32[batch,4], %0 "a b\u000a": bool[], %s: sequence<int64[]>) {
  %1 "fc.bias": float32[2] = Constant() {value=float32[2](0.5,-inf)}
  %2: int64[1] is [2*batch] = Sizes(%x)
  %3: float32[batch,4] = Clip(%x, _, %1)
  %4: int8[], %5: optional<bool[1]> = Custom(%3) {a=-1, b=2.0, c=int8, d="\"", e=[], f=floats[1,0.25], g=strings["x"], h=dims[batch]}
  %6: float32[batch,4] = If(%0) () {
    %7: float32[batch,4] = Neg(%x)
    return %7
  } () {
    return %3
  }
  return %6 as "y", %2 as "n"
}
)";

TEST(GraphText, RoundTrips) {
  const auto graph = parse_graph(kEveryForm);
  verify_graph(*graph);
  EXPECT_EQ(print_graph(*graph), kEveryForm);
  EXPECT_EQ(graph->body.parameters[1]->name, "a b\n");
}

TEST(GraphText, MistakesNameTheirLine) {
  EXPECT_THAT([] { parse_graph("graph() {\n %0: int8[] = Neg(%y)\n return %0 }"); },
              ThrowsMessage<FormatError>(HasSubstr("line 2: %y is not defined")));
  EXPECT_THAT([] { parse_graph("graph() {\n\n %0: int8[] = Negate() return }"); },
              ThrowsMessage<FormatError>(HasSubstr("line 3: 'Negate' is not an op")));
}

TEST(GraphText, EveryTruncationIsAFormatError) {
  const std::string_view text = kEveryForm;
  for (size_t length = 0; length + 2 < text.size(); ++length) {
    EXPECT_THROW(parse_graph(text.substr(0, length)), FormatError) << length;
  }
}

TEST(Graph, DeadNodesGoButWhatARegionUsesStays) {
  const auto graph = parse_graph(R"(graph(%x: int8[], %c: bool[]) {
    %dead: int8[] = Abs(%x)
    %kept: int8[] = Neg(%x)
    %y: int8[] = If(%c) () { %inner: int8[] = Abs(%dead) return %x } () { return %kept }
    return %y })");
  remove_dead_nodes(*graph);
  EXPECT_THAT(print_graph(*graph), testing::AllOf(HasSubstr("Neg"), Not(HasSubstr("Abs"))));
  EXPECT_EQ(graph->body.parameters[0]->uses, 2U);
}

void expect_fault(const char* body, const char* message) {
  const auto graph = parse_graph(cat("graph(%x: int8[3], %c: bool[]) {", body, "}"));
  EXPECT_THAT([&] { verify_graph(*graph); }, ThrowsMessage<InternalError>(HasSubstr(message)));
}

TEST(Verifier, FindsEachKindOfFault) {
  expect_fault("%y: int8[4] = Neg(%x) return %y", "int8[4] where int8[3] is due");
  expect_fault("%y: int8[3] = Add(%x, %c) return %y", "the dtypes differ");
  expect_fault("%y: int8[3] = Neg(%y) return %y", "before it is defined");
  expect_fault("%y: int8[3] = If(%c) () { return %x } () { return %c } return %y", "bool[]");
  expect_fault(
      "%y: int8[3] = If(%c) () { %z: int8[3] = Neg(%x) return %z } () { return %z } return",
      "outside its region");
  expect_fault("%y: int8[3] = Loop(_, %c, %x) () { return %c, %x } return %y", "parameters");
}

}  // namespace
}  // namespace opcast
