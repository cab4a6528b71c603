#include "legalise/search.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "legalise/casts.h"
#include "legalise/ranges.h"
#include "support/interrupt.h"
#include "targets/check.h"

namespace opcast {
namespace {

// For each node of the model. Far more than any way through needs; it bounds a hopeless search.
constexpr int64_t kMostFailedAttempts = 4000;

// Everything about a node that decides whether it has a legal form.
std::string signature(const Node& node) {
  std::string text = to_string(node.op);
  for (const auto& [name, value] : node.attributes) text += cat(" ", name, "=", value.hash());
  for (const Value input : node.inputs) {
    text += ';';
    if (!input) continue;
    text += to_string(input.type());
    if (const Tensor* constant = input.constant()) text += cat("=", constant->hash());
    if (const Dims* contents = input.contents()) text += to_string(*contents);
    if (input->producer != nullptr) text += to_string(input->producer->op);
    const Interval range = value_range(input);
    text += cat(range.low, ":", range.high);
  }
  for (const Value output : node.outputs) text += to_string(output.type());
  return text;
}

void check_replacement(const Node& node, const Values& results) {
  bool fits = results.size() == node.outputs.size();
  for (size_t index = 0; fits && index < results.size(); ++index) {
    fits = results[index] && results[index].dtype() == node.outputs[index].dtype() &&
           results[index].rank() == node.outputs[index].rank();
  }
  if (!fits) throw InternalError(cat("a rewrite of ", node.op, " changed the type of its result"));
}

// A rewrite at another rank ends in a Reshape, and the model's own may come right after it.
Value merge_reshapes(const Node& node) {
  const Node* first = node.op == Op::Reshape ? node.input(0).produced_by(Op::Reshape) : nullptr;
  if (first == nullptr || !is_static(node.output().shape())) return {};
  return reshape(first->input(0), node.output().shape());
}

std::string operand_types(const Node& node) {
  Strings types;
  for (const Value input : node.inputs) {
    if (input) types.push_back(to_string(input.type()));
  }
  return join(types, ", ");
}

}  // namespace

std::optional<Values> RewriteSearch::visit(Node& node) {
  poll_interrupt();
  if (const Value merged = merge_casts(node, legality_)) return Values{merged};
  if (const Value merged = under_way_.empty() ? merge_reshapes(node) : Value())
    return Values{merged};
  std::optional<Obstacle> obstacle = legality_.obstacle(node);
  if (!obstacle) return std::nullopt;
  if (under_way_.empty()) attempts_left_ = kMostFailedAttempts;
  if (std::optional<Values> results = replace(node, *obstacle)) return results;
  if (!under_way_.empty()) decline(obstacle->reason, obstacle->advice);
  b_.diagnostics().refuse({node.origin, operand_types(node), obstacle->reason, obstacle->advice});
  return std::nullopt;
}

bool RewriteSearch::is_under_way(const Attempt& attempt) {
  for (size_t depth = 0; depth < under_way_.size(); ++depth) {
    const Attempt& other = under_way_[depth];
    if (other.rewrite != attempt.rewrite || other.op != attempt.op || other.dtype != attempt.dtype)
      continue;
    outermost_cycle_ = std::min(outermost_cycle_, depth);
    return true;
  }
  return false;
}

std::optional<Values> RewriteSearch::replace(const Node& node, Obstacle& obstacle) {
  if (!dead_ends_.empty()) {
    if (const auto known = dead_ends_.find(signature(node)); known != dead_ends_.end()) {
      obstacle = known->second;
      return std::nullopt;
    }
  }
  const size_t depth = under_way_.size();
  const size_t cycle_outside = std::exchange(outermost_cycle_, depth);
  std::optional<Values> found;
  std::optional<Declined> first_failure;
  for (const LegalRewrites::Entry& entry : legal_rewrites().of(node.op)) {
    const Attempt attempt{entry.rewrite, node.op, principal_dtype(node)};
    if (attempts_left_ <= 0 || is_under_way(attempt)) continue;
    const Builder::Checkpoint checkpoint = b_.checkpoint();
    under_way_.push_back(attempt);
    Values results;
    try {
      results = entry.rewrite({b_, node, legality_.opset(), legality_, obstacle.cause});
    } catch (const Declined& declined) {
      --attempts_left_;
      if (!first_failure && entry.tier >= Tier::Decompose) first_failure = declined;
      if (obstacle.advice.empty()) obstacle.advice = declined.advice();
    }
    under_way_.pop_back();
    if (!results.empty()) {
      check_replacement(node, results);
      found = std::move(results);
      break;
    }
    b_.roll_back(checkpoint);
  }
  if (!found && first_failure) {
    // Of a long chain of failures, only the first link and the last say anything.
    const std::string_view chain = first_failure->what();
    constexpr std::string_view kLink = "; rewriting it fails because ";
    const size_t link = chain.find(kLink);
    const std::string_view last =
        link == std::string_view::npos ? chain : chain.substr(link + kLink.size());
    if (last != obstacle.reason) obstacle.reason += cat(kLink, last);
  }
  if (!found && outermost_cycle_ >= depth && (attempts_left_ > 0 || depth == 0)) {
    dead_ends_.emplace(signature(node), obstacle);
  }
  outermost_cycle_ = std::min(outermost_cycle_, cycle_outside);
  return found;
}

}  // namespace opcast
