#include "precision/weight_facts.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <numeric>

#include "precision/kernels.h"
#include "support/interrupt.h"
#include "tensor/elements.h"
#include "tensor/strided.h"

namespace opcast {
namespace {

WeightFacts::Norms norms_of(std::vector<float> squares) {
  const auto middle = squares.begin() + std::ssize(squares) / 2;
  std::ranges::nth_element(squares, middle);
  return {std::sqrt(std::ranges::max(squares)), std::sqrt(*middle)};
}

WeightFacts scan(const Tensor& tensor, DType narrow, std::vector<float>& buffer) {
  if (tensor.numel() == 0) return {};
  if (is_transposed(tensor)) {
    WeightFacts facts = scan(tensor.permuted({1, 0}), narrow, buffer);
    std::swap(facts.norms[0], facts.norms[1]);
    return facts;
  }
  const int64_t rows = tensor.rank() < 2 ? 1 : tensor.shape()[0];
  const int64_t length = tensor.numel() / rows;
  const int64_t chunk = int64_t{1} << (tensor.elements().is_scattered() ? 22 : 16);
  const int64_t band = std::clamp<int64_t>(chunk / length, 1, rows);
  buffer.resize(std::max(buffer.size(), static_cast<size_t>(band * length)));
  MatrixSums sums;
  sums.column_squares.resize(static_cast<size_t>(length));
  for (int64_t first = 0; first < rows; first += band) {
    poll_interrupt();
    const int64_t count = std::min(band, rows - first);
    tensor.read(first * length, count * length, reinterpret_cast<std::byte*>(buffer.data()));
    fastest_kernels().scan({buffer.data(), nullptr, count, length}, narrow, sums);
  }
  return {sums.peak,
          std::accumulate(sums.row_squares.begin(), sums.row_squares.end(), 0.0),
          sums.squared_error,
          {norms_of(sums.row_squares), norms_of(sums.column_squares)}};
}

}  // namespace

FactsByValue scan_constants(const Graph& graph, DType narrow) {
  Values constants;
  for_each_node(graph.body, [&](const Node& node) {
    if (node.op != Op::Constant || node.output().dtype() != DType::F32) return;
    constants.push_back(node.output());
  });
  std::vector<WeightFacts> facts(constants.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    std::vector<float> buffer;
    try {
      for (size_t i = next++; i < constants.size(); i = next++) {
        facts[i] = scan(*constants[i].constant(), narrow, buffer);
      }
    } catch (...) {
      next = constants.size();
      throw;
    }
  };
  std::future<void> second = std::async(std::launch::async | std::launch::deferred, work);
  work();
  second.get();
  FactsByValue found;
  for (size_t i = 0; i < constants.size(); ++i) found.emplace(constants[i].get(), facts[i]);
  return found;
}

size_t storage_key(const Tensor& tensor) {
  const View view = view_of(tensor.shared_elements(), tensor.shape());
  return mix_hash(mix_hash(view.source->recipe_hash(), static_cast<size_t>(view.offset)),
                  static_cast<size_t>(tensor.numel()));
}

}  // namespace opcast
