#include "legalise/legalise.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "builder/ops.h"
#include "builder/verify.h"
#include "legalise/narrow.h"
#include "legalise/ranges.h"
#include "targets/profile.h"

namespace opcast {
namespace {

using testing::HasSubstr;

// A graph of one input, named x, and one output.
class Legalise : public testing::Test {
 protected:
  void build(const Type& type, const std::function<Value(Value)>& body) {
    Builder b(graph, diagnostics);
    graph.body.results = {body(b.input("x", type))};
    graph.output_names = {"y"};
  }

  // The ops that would be written.
  std::string written(const Target& target, int opset) {
    legalise(graph, target, opset, diagnostics);
    if (!diagnostics.refusals.empty()) return "refused: " + diagnostics.refusals[0].reason;
    verify_graph(graph);
    spell_for_opset(graph, target, opset);
    verify_legal(graph, target, opset);
    Strings ops;
    for (const Node* node : graph.body.nodes) {
      if (node->op != Op::Constant) ops.push_back(to_string(node->op));
    }
    return join(ops, " ");
  }

  const Node& last_node() const { return *graph.body.results[0]->producer; }

  const Target onnx = load_target("onnx");
  const Dim batch = Dim::symbol("batch", {1, Interval::kMax});
  Graph graph;
  Diagnostics diagnostics;
};

TEST_F(Legalise, AxesBecomeAnAttributeInOlderOpsets) {
  build({DType::F32, {2, 3}}, [](Value x) { return reduce_sum(x, {-1}); });
  EXPECT_EQ(written(onnx, 12), "ReduceSum");
  EXPECT_EQ(last_node().inputs.size(), 1);
  EXPECT_EQ(last_node().attributes.at("axes").as_ints(), Ints{1});
}

TEST_F(Legalise, SoftmaxOnAnInnerAxisIsTransposedBelow13) {
  build({DType::F32, {2, 3, 4}}, [](Value x) { return unary(Op::Softmax, x, {{"axis", 1}}); });
  EXPECT_EQ(written(onnx, 12), "Transpose Softmax Transpose");
}

TEST_F(Legalise, ANarrowingCastStaysWhereALaterOpWouldSeeTheDifference) {
  build({DType::U8, {4}}, [](Value x) { return (x * x + x) / 3; });
  EXPECT_EQ(written(onnx, 13), "Cast Mul Add Cast Cast Div Cast");
}

TEST_F(Legalise, RewritesThatNeedEachOtherEndInARefusal) {
  build({DType::F32, {4}}, [](Value x) { return floor(x); });
  const Target chip = parse_profile("version = 1\nonly_ops = [\"Neg\"]", "chip");
  EXPECT_THAT(written(chip, 13), HasSubstr("refused: the target chip has no Floor"));
}

TEST_F(Legalise, StaticShapesAreAskedOfTheInputs) {
  build({DType::F32, {batch}}, [](Value x) { return abs(exp(x)); });
  const Target chip = parse_profile("version = 1\nstatic_shapes = true", "chip");
  EXPECT_THAT(written(chip, 13), HasSubstr("static shapes only"));
  EXPECT_EQ(diagnostics.refusals.size(), 1);
}

TEST_F(Legalise, TheLastCheckCatchesAnIllegalNode) {
  build({DType::U8, {4}}, [](Value x) { return x + x; });
  EXPECT_THROW(verify_legal(graph, onnx, 13), InternalError);
  EXPECT_NO_THROW(verify_legal(graph, onnx, 14));
}

TEST_F(Legalise, RangesFollowArithmeticAndGiveUpOnWrapAround) {
  build({DType::U8, {4}}, [](Value x) {
    const Interval wide = value_range(reduce_sum(cast(x, DType::I64) * -2 + 1, {0}));
    EXPECT_EQ(wide.low, 4 * -509);
    EXPECT_EQ(wide.high, 4);
    EXPECT_EQ(value_range(x + 1).low, 0);
    return x;
  });
}

using Narrow = Legalise;

TEST_F(Narrow, Int64StaysOnlyWhereOnnxDemandsIt) {
  build({DType::I64, {batch, 4}}, [&](Value x) {
    return reshape(emit(Op::ArgMax, {x}, {{"axis", 1}}) + x, {batch * 2, 2});
  });
  narrow_to_int32(graph, {{"x", {0, 1000}}}, diagnostics);
  Target target = onnx;
  target.int32 = true;
  EXPECT_THAT(written(target, 13), HasSubstr("ArgMax Cast Add"));
  EXPECT_EQ(graph.body.parameters[0].dtype(), DType::I32);
  EXPECT_EQ(graph.body.results[0].dtype(), DType::I32);
  EXPECT_TRUE(diagnostics.notes.empty());
}

TEST_F(Narrow, NotesArithmeticThatMayOverflow) {
  build({DType::I64, {4}}, [](Value x) { return x * 1000; });
  EXPECT_EQ(overflow_free_ranges(graph).at("x").high, 2147482);
  narrow_to_int32(graph, {}, diagnostics);
  ASSERT_EQ(diagnostics.notes.size(), 1);
  EXPECT_EQ(diagnostics.notes[0].kind, NoteKind::Overflow);
}

TEST_F(Narrow, ClampsTheEndOfASlice) {
  build({DType::I64, {batch}}, [](Value x) { return slice(x, 0, 1, INT64_MAX); });
  narrow_to_int32(graph, {}, diagnostics);
  EXPECT_TRUE(diagnostics.refusals.empty());
  EXPECT_EQ(last_node().input(2).constant()->ints(), Ints{INT32_MAX});
}

TEST_F(Narrow, RefusesAnyOtherLargeConstant) {
  build({DType::I64, {4}}, [](Value x) { return x + (int64_t{1} << 40); });
  narrow_to_int32(graph, {}, diagnostics);
  ASSERT_EQ(diagnostics.refusals.size(), 1);
  EXPECT_THAT(diagnostics.refusals[0].reason, HasSubstr("1099511627776"));
}

}  // namespace
}  // namespace opcast
