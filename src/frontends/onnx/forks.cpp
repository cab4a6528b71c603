// The part of Importer for an If whose branches give different ranks. PyTorch writes one for each
// squeeze of a dynamic axis. The rest of the graph is built once for each side, and goes inside it.
#include <algorithm>

#include "frontends/onnx/importer.h"

namespace opcast::onnx {
namespace {

// Each fork that is kept doubles what follows it, and each trial builds that once more.
constexpr int kMostForksKept = 3;
constexpr int kMostTrials = 64;
constexpr int kMostNestedTrials = 256;

bool are_alike(const Region& a, const Region& b) {
  return std::ranges::equal(a.results, b.results, [](Value x, Value y) {
    return x && y && x.dtype() == y.dtype() && x.rank() == y.rank() &&
           x.type().kind == y.type().kind;
  });
}

bool has_declared_ranks(const Region& region, const FileGraph& graph) {
  return std::ranges::equal(region.results, graph.outputs, [](Value x, const Declaration& output) {
    return x && (!output.type.shape || std::ssize(*output.type.shape) == x.rank());
  });
}

}  // namespace

std::optional<bool> Importer::assumed(Value condition) const {
  const auto found = std::ranges::find(assumptions_, condition, &std::pair<Value, bool>::first);
  return found == assumptions_.end() ? std::nullopt : std::optional(found->second);
}

Values Importer::run_both_ways(const FileGraph& graph, size_t node, const Scope& scope,
                               const Fork& fork) {
  const OriginPtr origin = b_.origin();
  const size_t earlier_refusals = refusals_.size();
  std::vector<Refusal> reasons;
  // A side that fails only for a later fork is still one that the model can take.
  const int earlier_unsettled = unsettled_forks_;
  const size_t outer_assumptions = assumptions_.size();
  const auto attempt = [&](bool side) -> std::optional<Region> {
    if (++fork_trials_ > kMostNestedTrials) {
      refusals_.push_back({origin, "", "too many branches give results of different ranks",
                           "pin the dynamic axes with --input"});
    } else {
      const Builder::Checkpoint start = b_.checkpoint();
      Scope inner = Scope::inside(scope);
      assumptions_.emplace_back(fork.condition, side);
      std::optional<Region> built;
      try {
        built = b_.region(
            {}, [&](const Values&) { return run(graph, node, inner, Placement::OwnRegion); });
      } catch (const Abandoned&) {
        b_.roll_back(start);
      }
      assumptions_.resize(outer_assumptions);
      if (built) return built;
    }
    const auto first_new = refusals_.begin() + static_cast<ptrdiff_t>(earlier_refusals);
    if (reasons.empty()) reasons.assign(first_new, refusals_.end());
    refusals_.erase(first_new, refusals_.end());
    return std::nullopt;
  };

  bool side = fork.likelier_side;
  std::optional<Region> chosen = attempt(side);
  std::optional<Region> other;
  if (fork_trials_ < kMostTrials && (!chosen || !fork.is_checked || forks_kept_ < kMostForksKept))
    other = attempt(!side);
  b_.set_origin(origin);
  if (chosen && other && are_alike(*chosen, *other)) {
    ++forks_kept_;
    return if_else(fork.condition, side ? *chosen : *other, side ? *other : *chosen);
  }
  const bool is_open =
      chosen && (other ? has_declared_ranks(*chosen, graph) == has_declared_ranks(*other, graph)
                       : fork_trials_ >= kMostTrials);
  if (is_open && !fork.is_checked) {
    ++unsettled_forks_;
    refusals_.push_back({origin, "",
                         "its branches give different ranks, and opcast cannot keep both",
                         "pin the dynamic axes or fix the condition's input with --input"});
    throw Abandoned();
  }
  const bool has_both = chosen && other;
  if (other &&
      (!chosen || (!has_declared_ranks(*chosen, graph) && has_declared_ranks(*other, graph)))) {
    chosen = other;
    side = !side;
  }
  if (!chosen || (!has_both && unsettled_forks_ != earlier_unsettled)) {
    refusals_.insert(refusals_.end(), reasons.begin(), reasons.end());
    throw Abandoned();
  }
  b_.note(NoteKind::Capture,
          cat("its branches give different ranks, so its condition is taken to be ",
              side ? "true" : "false", "; pin the dynamic axes with --input to settle it"));
  // The builder inlines the branch of a constant condition.
  return if_else(b_.integer(1, DType::Bool), *chosen, *chosen);
}

}  // namespace opcast::onnx
