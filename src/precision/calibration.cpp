#include "precision/calibration.h"

#include <cstring>
#include <span>
#include <utility>

#include "builder/ops.h"

namespace opcast {
namespace {

constexpr double kAnswerVersion = 1;

class GraphCopy {
 public:
  explicit GraphCopy(Graph& original) : values_(original.value_count()) {
    // The copy must not make a symbol that the original has made already.
    const std::string next = to_string(original.new_symbol());
    while (to_string(graph->new_symbol()) != next) continue;
    graph->body = copy(original.body);
  }

  Value operator[](Value original) const { return original ? values_[original->id] : Value(); }

  std::unique_ptr<Graph> graph = std::make_unique<Graph>();

 private:
  Value define(Value original, Node* producer) {
    const Value value = values_[original->id] = graph->new_value(original.type(), producer);
    value->contents = original->contents;
    value->name = original->name;
    return value;
  }

  Region copy(const Region& original) {
    Region region;
    for (const Value x : original.parameters) region.parameters.push_back(define(x, nullptr));
    for (const Node* old : original.nodes) {
      Node* node = region.nodes.emplace_back(graph->new_node(old->op));
      node->attributes = old->attributes;
      node->origin = old->origin;
      for (const Value input : old->inputs) node->inputs.push_back((*this)[input]);
      for (const Region& nested : old->regions) node->regions.push_back(copy(nested));
      for (const Value output : old->outputs) node->outputs.push_back(define(output, node));
    }
    for (const Value result : original.results) region.results.push_back((*this)[result]);
    return region;
  }

  Values values_;  // by the original's id
};

std::vector<bool> values_of_body(const Graph& graph) {
  std::vector<bool> found(graph.value_count());
  for (const Value input : graph.body.parameters) found[input->id] = true;
  for (const Node* node : graph.body.nodes) {
    for (const Value output : node->outputs) found[output->id] = true;
  }
  return found;
}

std::unique_ptr<Graph> make_probe(Graph& graph, const std::vector<Watch>& watches) {
  GraphCopy copy(graph);
  Graph& probe = *copy.graph;
  probe.body.results.clear();
  Diagnostics ignored;
  const Builder builder(probe, ignored);
  for (const Watch& watch : watches) {
    Value x = cast(copy[watch.value], DType::F32);
    if (!watch.divisors.empty()) x = divided_by_channel(x, watch.divisors);
    if (watch.wants_only_peak) x = reduce_max(abs(x), axis_range(0, x.rank()));
    probe.output_names.push_back(cat("watched.", probe.body.results.size(), ".",
                                     watch.channel_axis ? to_string(*watch.channel_axis) : "all"));
    probe.body.results.push_back(x);
  }
  remove_dead_nodes(probe);
  return std::move(copy.graph);
}

std::vector<Observation> parse_answer(const std::string& answer, size_t count) {
  Floats numbers(answer.size() / sizeof(double));
  if (!numbers.empty()) std::memcpy(numbers.data(), answer.data(), numbers.size() * sizeof(double));
  std::span<const double> rest = numbers;
  const auto expect = [](bool holds) {
    if (holds) return;
    throw UsageError(
        "calibration ran in another version of opcast; install the same one in Python");
  };
  expect(!rest.empty() && rest.front() == kAnswerVersion);
  rest = rest.subspan(1);
  std::vector<Observation> observations(count);
  for (Observation& each : observations) {
    for (Floats* list : {&each.low, &each.high, &each.mean_square, &each.levels, &each.counts}) {
      expect(!rest.empty() && rest.front() >= 0 && rest.front() < static_cast<double>(rest.size()));
      const auto items = rest.subspan(1, static_cast<size_t>(rest.front()));
      list->assign(items.begin(), items.end());
      rest = rest.subspan(1 + items.size());
    }
  }
  return observations;
}

}  // namespace

Value divided_by_channel(Value x, Floats divisors) {
  for (double& divisor : divisors) divisor = 1 / divisor;
  return x * x.builder().constant(Tensor::from_floats(x.dtype(), {std::ssize(divisors)}, divisors));
}

std::vector<Observation> observe(Graph& graph, const std::vector<Watch>& watches,
                                 const ProbeRunner& run) {
  const std::vector<bool> is_visible = values_of_body(graph);
  std::vector<Watch> visible;
  for (const Watch& watch : watches) {
    if (is_visible[watch.value->id]) visible.push_back(watch);
  }
  std::vector<Observation> observations(watches.size());
  // Bad data is an error even where none is needed.
  if (visible.empty())
    visible.push_back({.value = graph.body.results.at(0), .wants_only_peak = true});
  std::vector<Observation> seen = parse_answer(run(make_probe(graph, visible)), visible.size());
  auto next = seen.begin();
  for (size_t i = 0; i < watches.size(); ++i) {
    if (is_visible[watches[i].value->id]) observations[i] = std::move(*next++);
  }
  return observations;
}

}  // namespace opcast
