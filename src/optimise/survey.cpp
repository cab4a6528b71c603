#include "optimise/survey.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>

#include "optimise/match.h"

namespace opcast {

bool selects_slab(const Node& node) {
  return node.op == Op::Gather && node.attributes.int_or("axis", 0) == 0 &&
         node.input(1).constant() && node.input(1).rank() == 0;
}

Survey::Survey(const Graph& graph) {
  std::vector<const Node*> last_user(graph.value_count());
  std::map<std::pair<uint32_t, int64_t>, Users> slices;
  std::map<uint32_t, Users> slabs;
  for_each_node(graph.body, [&](const Node& node) {
    for (const Value input : node.inputs) {
      if (input) last_user[input->id] = &node;
    }
    if (node.op == Op::Constant) {
      ++constants_named_[node.output()->name];
    } else if (selects_slab(node)) {
      slabs[node.input(0)->id].push_back(&node);
    } else if (node.op == Op::Slice) {
      if (const auto part = as_part(node.output())) {
        slices[{part->whole->id, part->axis}].push_back(&node);
      }
    }
  });
  for (const auto& [key, users] : slices) find_tiling(users);
  for (const auto& [key, users] : slabs) find_common_layout(users, last_user);
}

bool Survey::is_shared_weight(Value constant) const {
  constexpr int64_t kFewElements = 1 << 12;
  if (constant.constant()->numel() <= kFewElements) return false;
  // Folded forms of one weight, such as a tied embedding and its transpose, share its name.
  const auto named = constants_named_.find(constant->name);
  return constant->uses > 1 ||
         (!constant->name.empty() && named != constants_named_.end() && named->second > 1);
}

const Ints* Survey::sibling_lengths(const Node& slice) const {
  const auto found = tiling_of_.find(&slice);
  return found == tiling_of_.end() ? nullptr : &tilings_[found->second];
}

void Survey::find_tiling(const Users& slices) {
  constexpr size_t kMostParts = 64;
  if (slices.size() < 2 || slices.size() > kMostParts) return;
  std::vector<Part> parts;
  for (const Node* slice : slices) {
    if (const std::optional<Part> part = as_part(slice->output())) parts.push_back(*part);
  }
  std::ranges::sort(parts, {}, &Part::start);
  Ints lengths;
  int64_t end = 0;
  for (const Part& part : parts) {
    if (part.start != end || part.length == 0) return;
    lengths.push_back(part.length);
    end += part.length;
  }
  if (parts.front().whole.dim(parts.front().axis) != end) return;
  for (const Node* slice : slices) tiling_of_[slice] = tilings_.size();
  tilings_.push_back(std::move(lengths));
}

void Survey::find_common_layout(Users slabs, const std::vector<const Node*>& last_user) {
  const Value whole = slabs.front()->input(0);
  if (slabs.size() < 2 || whole->uses != slabs.size() || whole.dim(0) != std::ssize(slabs)) return;
  for (int step = 0; step < kLookBack; ++step) {
    for (const Node*& node : slabs) {
      const Value value = node->output();
      node = value->uses == 1 ? last_user[value->id] : nullptr;
      if (!node || !is_layout(node->op) || node->input(0) != value) return;
      const Node& first = *slabs.front();
      if (node->op != first.op || node->attributes != first.attributes ||
          node->output().type() != first.output().type()) {
        return;
      }
    }
    common_.insert(slabs.begin(), slabs.end());
  }
}

}  // namespace opcast
