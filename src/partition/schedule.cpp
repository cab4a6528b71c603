#include "partition/schedule.h"

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <unordered_set>

namespace opcast {
namespace {

void add_outer_values(const Region& region, Values& used) {
  std::unordered_set<const ValueInfo*> own;
  const auto use = [&](const Values& values) {
    std::ranges::copy_if(values, std::back_inserter(used),
                         [&](Value value) { return !own.contains(value.get()); });
  };
  for (const Value parameter : region.parameters) own.insert(parameter.get());
  for (const Node* node : region.nodes) {
    use(values_used_by(*node));
    for (const Value output : node->outputs) own.insert(output.get());
  }
  use(region.results);
}

// Taking each node as early as possible gives the fewest blocks for a given first side.
std::vector<Block> schedule_from(const Region& region,
                                 const std::function<bool(const Node&)>& on_target,
                                 bool target_first) {
  struct Place {
    size_t phase = 0;
    bool needs_data = false;  // rather than only constants and sizes
    size_t first_use = std::numeric_limits<size_t>::max();
  };
  const auto is_target_phase = [&](size_t phase) { return (phase % 2 == 0) == target_first; };
  std::unordered_map<const Node*, Place> places;
  for (const Node* node : region.nodes) {
    Place place;
    for (const Value value : values_used_by(*node)) {
      const auto source = places.find(value->producer);
      if (source != places.end()) place.phase = std::max(place.phase, source->second.phase);
      const bool is_data =
          source != places.end() ? source->second.needs_data : value.constant() == nullptr;
      place.needs_data = place.needs_data || (is_data && node->op != Op::Sizes);
    }
    if (!is_copied(*node) && is_target_phase(place.phase) != on_target(*node)) ++place.phase;
    places.emplace(node, place);
  }

  // Masks, positions and the like are better made where they are first used than carried there.
  for (auto node = region.nodes.rbegin(); node != region.nodes.rend(); ++node) {
    Place& place = places.at(*node);
    if (!place.needs_data && place.first_use != Place().first_use) {
      place.phase = place.first_use - (is_copied(**node) ? 0 : (place.first_use - place.phase) % 2);
    }
    for (const Value value : values_used_by(**node)) {
      const auto source = places.find(value->producer);
      if (source != places.end())
        source->second.first_use = std::min(source->second.first_use, place.phase);
    }
  }

  std::vector<std::vector<const Node*>> phases;
  for (const Node* node : region.nodes) {
    if (is_copied(*node)) continue;
    const size_t phase = places.at(node).phase;
    phases.resize(std::max(phases.size(), phase + 1));
    phases[phase].push_back(node);
  }
  std::vector<Block> blocks;
  for (size_t phase = 0; phase < phases.size(); ++phase) {
    if (phases[phase].empty()) continue;
    if (blocks.empty() || blocks.back().on_target != is_target_phase(phase))
      blocks.push_back({is_target_phase(phase), {}});
    blocks.back().nodes.insert(blocks.back().nodes.end(), phases[phase].begin(),
                               phases[phase].end());
  }
  return blocks;
}

}  // namespace

bool is_copied(const Node& node) { return node.op == Op::Constant || node.op == Op::Sizes; }

Values values_used_by(const Node& node) {
  Values used = node.inputs;
  std::erase(used, Value());
  for (const Region& region : node.regions) add_outer_values(region, used);
  return used;
}

std::vector<Block> schedule(const Region& region,
                            const std::function<bool(const Node&)>& on_target) {
  const auto cost = [](const std::vector<Block>& blocks) {
    return std::pair(blocks.size(), std::ranges::count(blocks, true, &Block::on_target));
  };
  return std::min(schedule_from(region, on_target, true), schedule_from(region, on_target, false),
                  [&](const auto& a, const auto& b) { return cost(a) < cost(b); });
}

}  // namespace opcast
