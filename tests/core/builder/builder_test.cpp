#include <gmock/gmock.h>

#include <algorithm>

#include "builder/ops.h"
#include "builder/verify.h"
#include "support/error.h"

namespace opcast {
namespace {

class Building : public testing::Test {
 protected:
  Value floats(Dims shape) { return b.input("x", {DType::F32, std::move(shape)}); }

  // The ops that compute `result`, other than constants.
  std::string ops_for(Value result) {
    graph.body.results = {result};
    remove_dead_nodes(graph);
    verify_graph(graph);
    Strings names;
    for_each_node(graph.body, [&](const Node& node) {
      if (node.op != Op::Constant) names.push_back(to_string(node.op));
    });
    return join(names, " ");
  }

  // The same once sizes are spelled out.
  std::string concrete_ops_for(Value result, const Rewriter& rewriter = {}) {
    graph.body.results = {result};
    builder.reset();
    Builder(graph, diagnostics, Builder::SizeMode::Concrete).rewrite(rewriter);
    return ops_for(graph.body.results[0]);
  }

  Graph graph;
  Diagnostics diagnostics;
  std::optional<Builder> builder{std::in_place, graph, diagnostics};
  Builder& b = *builder;
  const Dim n = Dim::symbol("n", {1, Interval::kMax});
  const Dim m = Dim::symbol("m", {1, Interval::kMax});
};

TEST_F(Building, InfersShapes) {
  const Value x = floats({n, 3, 8, m});
  EXPECT_EQ((x + floats({8, 1})).shape(), x.shape());
  EXPECT_EQ(matmul(x, floats({m})).shape(), (Dims{n, 3, 8}));
  EXPECT_EQ(reduce_sum(x, {-1, 1}).shape(), (Dims{n, 8}));
  EXPECT_EQ(concat({x, x}, 0).dim(0), 2 * n);
  EXPECT_EQ(reshape(x, {-1, 4, m}).dim(0), 6 * n);
  EXPECT_EQ(slice(x, 2, -7, 100, 3).dim(2), 3);
  EXPECT_EQ(slice(x, 0, 1, Interval::kMax).dim(0), n - 1);
  EXPECT_EQ(gather(x, b.input("i", {DType::I64, {5, 2}}), 1).shape(), (Dims{n, 5, 2, 8, m}));
  const Attributes window = {{"strides", Ints{2, 1}}, {"pads", Ints{1, 1, 1, 1}}};
  EXPECT_EQ(emit(Op::Conv, {x, floats({6, 3, 3, 3})}, window).shape(), (Dims{n, 6, 4, m}));
}

TEST_F(Building, ASizeMayFollowFromOneThatMentionsIt) {
  floats({min(n, 4)});
  floats({n + min(n, 4)});
  EXPECT_EQ(concrete_ops_for(b.sizes({n})), "Shape Shape Sub");
}

TEST_F(Building, SymbolicSliceLengthsFollowPython) {
  const Dim length = Dim::symbol("length");
  const Value x = floats({length});
  const Ints bounds = {Interval::kMin, -9, -2, -1, 0, 1, 3, 9, Interval::kMax};
  for (const int64_t start : bounds) {
    for (const int64_t end : bounds) {
      const Dim symbolic = slice(x, 0, start, end, 2).dim(0);
      for (int64_t size = 0; size < 6; ++size) {
        const auto place = [&](int64_t i) {
          return std::clamp<int64_t>(i < 0 ? i + size : i, 0, size);
        };
        const int64_t expected = (std::max<int64_t>(place(end) - place(start), 0) + 1) / 2;
        EXPECT_EQ(substitute(symbolic, [&](const Dim&) { return size; }).value(), expected)
            << cat(size, "[", start, ":", end, ":2]");
      }
    }
  }
}

TEST_F(Building, ALongChainOfSlicesIsReadFromItsLastTensor) {
  Value x = floats({n});
  for (int i = 0; i < 40; ++i) x = slice(slice(x, 0, 1, -1), 0, 0, Interval::kMax, 1 + i % 2);
  EXPECT_THAT(concrete_ops_for(b.sizes(x.shape())), testing::EndsWith("Slice Shape"));
}

TEST_F(Building, CeilModeDropsAWindowThatStartsInThePadding) {
  const Attributes window = {
      {"kernel_shape", Ints{2}}, {"strides", Ints{2}}, {"pads", Ints{1, 1}}, {"ceil_mode", 1}};
  EXPECT_EQ(unary(Op::MaxPool, floats({1, 1, 5}), window).dim(2), 3);
}

TEST_F(Building, DeclinesOnlyCertainMismatches) {
  EXPECT_THROW(floats({2}) + floats({3}), Declined);
  EXPECT_THROW(floats({2}) + b.ints({1, 2}), IllTyped);
  EXPECT_THROW(reshape(floats({5}), {2, -1}), Declined);
  EXPECT_THROW(select(floats({5}), 0, 5), Declined);
  EXPECT_EQ(matmul(floats({2, n}), floats({m, 3})).shape(), (Dims{2, 3}));
}

TEST_F(Building, DropsNoOpsButKeepsTheSignOfZero) {
  const Value x = floats({n, 4});
  EXPECT_EQ(expand(reshape(transpose(x * 1, {0, 1}), {n, -1}), {1, 4}), x);
  EXPECT_NE(x + 0, x);
}

TEST_F(Building, ReusesEqualNodesUnlessTheyAreRandom) {
  const Value x = floats({n});
  EXPECT_EQ(exp(x) * 2, exp(x) * 2);
  EXPECT_NE(b.scalar(0.0, DType::F32), b.scalar(-0.0, DType::F32));
  EXPECT_NE(unary(Op::RandomNormalLike, x), unary(Op::RandomNormalLike, x));
}

TEST_F(Building, TiedWeightsAreOneButEqualOnesKeepTheirNames) {
  const auto ones = [] { return Tensor::from_floats(DType::F32, {2}, {1, 1}); };
  const Tensor tied = ones();
  const Value first = b.constant(tied, "first");
  EXPECT_EQ(b.constant(tied, "second"), first);
  EXPECT_EQ(b.constant(ones(), "third")->name, "third");
  EXPECT_EQ(b.constant(ones()), b.constant(ones()));
}

TEST_F(Building, NothingFromABranchIsReusedOutsideIt) {
  const Value x = floats({n});
  const Value flag = b.input("flag", {DType::Bool, {}});
  const Value chosen = if_else(
      flag, [&] { return Values{x * 2}; }, [&] { return Values{x}; })[0];
  EXPECT_EQ(ops_for(chosen + x * 2), "Mul If Mul Add");
}

TEST_F(Building, RollBackForgetsNodesAndNotes) {
  const Value x = floats({n});
  const Builder::Checkpoint start = b.checkpoint();
  const Value abandoned = x * 3;
  b.note(NoteKind::Precision, "abandoned");
  EXPECT_EQ(b.nodes_since(start).size(), 1U);
  b.roll_back(start);
  EXPECT_TRUE(diagnostics.notes.empty());
  EXPECT_NE(x * 3, abandoned);
  EXPECT_EQ(ops_for(x * 3), "Mul");
}

TEST_F(Building, FoldsShapeArithmetic) {
  const Value shape = unary(Op::Shape, exp(floats({n, 6})));
  EXPECT_EQ(constant_number(select(shape, 0, 1) / 2), 3);
  EXPECT_EQ(constant_number(greater(select(shape, 0, 0), 0)), 1);
  EXPECT_FALSE(greater(select(shape, 0, 0), 1).constant());
  const Value doubled = shape * 2;
  EXPECT_EQ(*doubled.contents(), (Dims{2 * n, 12}));
  EXPECT_EQ(ops_for(doubled), "Sizes");
}

TEST_F(Building, MostReshapesNeedNoShapeNode) {
  EXPECT_EQ(concrete_ops_for(reshape(floats({n, m, 6}), {n, 2, 3 * m})), "Reshape");
}

TEST_F(Building, AReshapeThatMayBeEmptyTwiceAllowsZero) {
  const Dim count = graph.new_symbol();
  const Value y = reshape(floats({2, count, count}), {count, 2 * count});
  EXPECT_EQ(y->producer->attributes.int_or("allowzero", 0), 1);
}

TEST_F(Building, SpellsSizesWithOneShapeNode) {
  floats({n, m, 6});
  EXPECT_EQ(concrete_ops_for(b.sizes({n, m, 2, 3})), "Shape Gather Concat");
}

TEST_F(Building, SolvesASymbolFromAnInputSize) {
  floats({2 * n + 1});
  EXPECT_THROW(b.size(m), Declined);
  EXPECT_EQ(concrete_ops_for(b.size(n)), "Shape Gather Sub Div");
}

TEST_F(Building, ARunTimeNumberKeepsItsProducerAlive) {
  const Value count = reduce_sum(b.input("lengths", {DType::I64, {n}}), {0});
  const Dim length = b.as_dim(count, {0, Interval::kMax});
  EXPECT_EQ(b.size(length), count);
  EXPECT_EQ(concrete_ops_for(b.size(length + 1)), "ReduceSum Add");
}

TEST_F(Building, ASymbolSurvivesTheReplacementOfItsSource) {
  const Value found = unary(Op::NonZero, floats({n}));
  const Rewriter rewriter = [](Node& node) -> std::optional<Values> {
    if (node.op != Op::NonZero || node.input(0).produced_by(Op::Abs)) return std::nullopt;
    return Values{unary(Op::NonZero, abs(node.input(0)))};
  };
  EXPECT_EQ(concrete_ops_for(b.size(found.dim(1)), rewriter), "Abs NonZero Shape Gather");
}

TEST_F(Building, ARewriteInlinesABranchThatBecomesCertain) {
  const Value x = floats({n});
  const Value flag = logical_not(b.input("flag", {DType::Bool, {}}));
  const Value y = if_else(
      flag, [&] { return Values{exp(x)}; }, [&] { return Values{log(x)}; })[0];
  const Rewriter rewriter = [](Node& node) -> std::optional<Values> {
    if (node.op != Op::Not) return std::nullopt;
    return Values{node.output().builder().integer(0, DType::Bool)};
  };
  EXPECT_EQ(concrete_ops_for(y, rewriter), "Log");
}

TEST_F(Building, ALoopFindsTheSizesThatVary) {
  const Value x = floats({2, 3});
  const Values results = loop(b, b.integer(4), {}, {x}, [&](Value, const Values& carried) {
    return LoopStep{{concat({carried[0], x}, 0)}, {reduce_sum(carried[0], {0})}};
  });
  EXPECT_TRUE(is_anonymous(results[0].dim(0)));
  EXPECT_EQ(results[0].dim(1), 3);
  EXPECT_EQ(results[1].shape(), (Dims{4, 3}));
  EXPECT_EQ(ops_for(results[0]), "Concat ReduceSum Loop");
}

TEST_F(Building, ADeepChainNeedsNoDeepStack) {
  constexpr size_t kDepth = 20000;
  Value x = floats({n});
  for (size_t i = 0; i < kDepth; ++i) x = exp(x);
  concrete_ops_for(x);
  EXPECT_EQ(graph.body.nodes.size(), kDepth);
}

}  // namespace
}  // namespace opcast
