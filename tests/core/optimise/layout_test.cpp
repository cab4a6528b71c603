// The other rewrites are run in onnxruntime, from tests/python/test_optimise.py.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

#include "builder/ops.h"
#include "builder/verify.h"
#include "ir/text.h"
#include "optimise/optimise.h"

namespace opcast {
namespace {

// Runs a graph of layout ops on 0, 1, 2, ..., by their operands and not by their types.
Tensor run(const Graph& graph, int64_t batch) {
  const auto numbers = [&](Dims dims) {
    for (Dim& dim : dims) dim = substitute(dim, [&](const Dim&) { return Dim(batch); });
    return static_values(dims);
  };
  Tensor x = Tensor::from_ints(DType::I32, {batch, 4, 6}, axis_range(0, batch * 24));
  for (const Node* node : graph.body.nodes) {
    if (node->op == Op::Constant || node->op == Op::Sizes) continue;
    if (node->op == Op::Transpose) {
      x = x.permuted(node->attributes.at("perm").as_ints());
      continue;
    }
    const bool is_reshape = node->op == Op::Reshape;
    Ints shape = numbers(is_reshape ? *node->input(1).contents() : node->output().shape());
    int64_t rest = x.numel();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 0) shape[axis] = x.shape().at(axis);
      if (shape[axis] > 0) rest /= shape[axis];
    }
    std::replace(shape.begin(), shape.end(), int64_t{-1}, rest);
    x = x.reshaped(shape);
  }
  return x;
}

size_t count_steps(const Graph& graph) {
  return static_cast<size_t>(std::ranges::count_if(graph.body.nodes, [](const Node* node) {
    return node->op != Op::Constant && node->op != Op::Sizes;
  }));
}

void build_random_chain(Graph& graph, Diagnostics& diagnostics, unsigned seed) {
  std::mt19937 random(seed);
  Builder b(graph, diagnostics);
  const Dim batch = Dim::symbol("batch");
  Value x = b.input("x", {DType::I32, {batch, 4, 6}});
  for (int step = 0; step < 6; ++step) {
    if (random() % 2 == 0) {
      Ints order = axis_range(0, x.rank());
      std::shuffle(order.begin(), order.end(), random);
      x = transpose(x, order);
      continue;
    }
    Dims factors = {batch, 2, 2, 2, 3, 1};
    std::shuffle(factors.begin() + static_cast<ptrdiff_t>(random() % 4), factors.end(), random);
    Dims shape = {1};
    for (const Dim& factor : factors) {
      if (random() % 2 == 0) shape.emplace_back(1);
      shape.back() = shape.back() * factor;
    }
    x = reshape(x, shape);
  }
  graph.body.results = {x};
  graph.output_names = {"y"};
}

TEST(LayoutChains, ShortenWithoutChangingTheResult) {
  size_t steps_before = 0;
  size_t steps_after = 0;
  for (unsigned seed = 0; seed < 300; ++seed) {
    Graph graph;
    Diagnostics diagnostics;
    build_random_chain(graph, diagnostics, seed);
    const std::string text = print_graph(graph);
    std::map<int64_t, Tensor> expected;
    for (const int64_t batch : {1, 2, 5}) expected[batch] = run(graph, batch);
    steps_before += count_steps(graph);

    optimise(graph, {}, diagnostics);
    verify_graph(graph);
    steps_after += count_steps(graph);
    for (const auto& [batch, tensor] : expected) {
      ASSERT_TRUE(run(graph, batch).same_as(tensor)) << text << print_graph(graph);
    }
  }
  EXPECT_LT(3 * steps_after, 2 * steps_before);
}

}  // namespace
}  // namespace opcast
