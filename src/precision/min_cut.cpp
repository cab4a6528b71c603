// A maximum flow from the wide items to the narrow ones. A group is an edge of capacity 1 that all
// its members can reach and be reached from, so the edges of a minimum cut are the split groups.
#include "precision/min_cut.h"

#include <limits>

#include "support/interrupt.h"

namespace opcast {
namespace {

class Network {
 public:
  Network(const std::vector<Side>& sides, const std::vector<std::vector<size_t>>& groups)
      : sides_(sides),
        outgoing_(sides.size() + 2 * groups.size()),
        is_cut_off_(outgoing_.size()),
        reached_by_(outgoing_.size(), kNone) {
    size_t entry = sides.size();
    for (const std::vector<size_t>& group : groups) {
      connect(entry, entry + 1, 1);
      for (const size_t member : group) {
        connect(member, entry, kUnlimited);
        connect(entry + 1, member, kUnlimited);
      }
      entry += 2;
    }
  }

  // Sends one unit from `start` to a narrow item. If there is no way, there never will be one from
  // any vertex that was tried, which keeps all the searches together short.
  bool augment(size_t start) {
    std::vector<size_t> reached = {start};
    size_t end = kNone;
    for (size_t next = 0; next < reached.size() && end == kNone; ++next) {
      for (const size_t index : outgoing_[reached[next]]) {
        const auto [to, room] = edges_[index];
        if (room == 0 || to == start || is_cut_off_[to] || reached_by_[to] != kNone) continue;
        reached_by_[to] = index;
        reached.push_back(to);
        if (to < sides_.size() && sides_[to] == Side::Narrow) end = to;
      }
    }
    for (size_t at = end; end != kNone && at != start; at = edges_[reached_by_[at] ^ 1].to) {
      --edges_[reached_by_[at]].room;
      ++edges_[reached_by_[at] ^ 1].room;
    }
    for (const size_t vertex : reached) {
      reached_by_[vertex] = kNone;
      is_cut_off_[vertex] = end == kNone;
    }
    return end != kNone;
  }

  bool is_cut_off(size_t vertex) const { return is_cut_off_[vertex]; }

 private:
  static constexpr size_t kNone = std::numeric_limits<size_t>::max();
  static constexpr int kUnlimited = std::numeric_limits<int>::max();

  struct Edge {
    size_t to;
    int room;
  };

  // An edge and its reverse differ in the lowest bit of their index.
  void connect(size_t from, size_t to, int room) {
    outgoing_[from].push_back(edges_.size());
    edges_.push_back({to, room});
    outgoing_[to].push_back(edges_.size());
    edges_.push_back({from, 0});
  }

  const std::vector<Side>& sides_;
  std::vector<Edge> edges_;
  std::vector<std::vector<size_t>> outgoing_;
  std::vector<bool> is_cut_off_;
  std::vector<size_t> reached_by_;
};

}  // namespace

void cut_fewest_groups(std::vector<Side>& sides, const std::vector<std::vector<size_t>>& groups) {
  Network network(sides, groups);
  for (size_t item = 0; item < sides.size(); ++item) {
    if (sides[item] != Side::Wide || network.is_cut_off(item)) continue;
    while (network.augment(item)) poll_interrupt();
  }
  for (size_t item = 0; item < sides.size(); ++item) {
    if (sides[item] == Side::Free)
      sides[item] = network.is_cut_off(item) ? Side::Wide : Side::Narrow;
  }
}

}  // namespace opcast
