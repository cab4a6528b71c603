// Loss functions.
#include <functional>
#include <utility>

#include "aten/parts/iterating.h"
#include "aten/parts/numerics.h"
#include "aten/parts/reducing.h"

namespace opcast {
namespace {

enum class Reduction : uint8_t { None, Mean, Sum };

Reduction reduction_of(const Call& c) {
  const int64_t code = c["reduction"].integer();
  require(code >= 0 && code <= 2, "the reduction is not one of PyTorch's");
  return static_cast<Reduction>(code);
}

Value reduced(const Call& c, Value losses) {
  const Reduction how = reduction_of(c);
  if (how == Reduction::None) return losses;
  return how == Reduction::Sum ? sum_all(losses) : mean_over(losses, axis_range(0, losses.rank()));
}

Value weighted(const Call& c, Value losses) {
  return c.has("weight") ? losses * cast(c.tensor("weight"), losses.dtype()) : losses;
}

// A loss on the first two arguments, which `formula` gets in the type to compute in.
Rule elementwise(std::function<Value(const Call&, Value, Value)> formula) {
  return [formula = std::move(formula)](const Call& c) -> Arg {
    const Values x = promoted(c.builder(), {c.at(0), c.at(1)});
    const Value input = widened(x[0]);
    return cast(reduced(c, formula(c, input, widened(x[1]))), floating_type(x[0].dtype()));
  };
}

Value huber(Value error, double delta) {
  const Value size = abs(error);
  return where(less(size, delta), square(error) * 0.5, (size - delta / 2) * delta);
}

Value binary_cross_entropy(const Call& c, Value p, Value target) {
  const Value miss = (target - 1) * maximum(log_one_plus(-p), -100);
  return weighted(c, miss - target * maximum(log(p), -100));
}

Value binary_cross_entropy_of_logits(const Call& c, Value x, Value target) {
  Value hit = log_sigmoid(x);
  if (c.has("pos_weight")) hit = hit * ((cast(c.tensor("pos_weight"), x.dtype()) - 1) * target + 1);
  return weighted(c, (1.0 - target) * x - hit);
}

Value poisson(const Call& c, Value x, Value target) {
  const Value loss =
      c.flag("log_input") ? exp(x) - target * x : x - target * log(x + c["eps"].number());
  if (!c.flag("full")) return loss;
  const Value stirling = target * log(target) - target + log(target * (2 * kPi)) * 0.5;
  return loss + where(less_equal(target, 1), 0, stirling);
}

Value cosine_embedding(const Call& c, Value a, Value /*b*/) {
  // Integers wrap around in their own type.
  const auto dot = [&](size_t i, size_t j) {
    const Value terms = is_float(c.self().dtype()) ? widened(c.at(i).tensor()) : c.at(i).tensor();
    return cast(c.call("sum", {c.call("mul", {terms, c.at(j)}), Ints{-1}}), a.dtype());
  };
  const Value cosine = dot(0, 1) / sqrt((dot(0, 0) + 1e-12) * (dot(1, 1) + 1e-12));
  const auto target_is = [&](int sign) { return c.call("eq", {c["target"], sign}); };
  const Value apart = where(target_is(-1), maximum(cosine - c["margin"].number(), 0), 0);
  return where(target_is(1), 1.0 - cosine, apart);
}

Value hinge_embedding(const Call& c, Value x, Value target) {
  const Value apart = where(equal(target, 1), 0, maximum(c["margin"].number() - x, 0));
  return apart + where(equal(target, -1), 0, x);
}

Arg margin_ranking(const Call& c) {
  const Value lead = c.call("mul", {c["target"], c.call("sub", {c.at(1), c.at(0)})});
  const Value losses = maximum(widened(lead) + c["margin"].number(), 0);
  return cast(reduced(c, losses), floating_type(lead.dtype()));
}

Arg triplet_margin(const Call& c) {
  const Values x = promoted(c.builder(), {c.at(0), c.at(1), c.at(2)});
  const auto distance = [&](size_t a, size_t b) {
    return c.call("pairwise_distance", {x[a], x[b], c["p"], c["eps"]});
  };
  const Value near = distance(0, 1);
  Value far = distance(0, 2);
  if (c.flag("swap")) far = minimum(far, distance(1, 2));
  const Value losses = maximum(widened(near) + c["margin"].number() - widened(far), 0);
  return cast(reduced(c, losses), near.dtype());
}

int64_t class_axis(Value scores) { return scores.rank() > 1 ? 1 : 0; }

// The score of each sample's own class.
Value score_of(Value scores, Value classes) {
  if (scores.rank() == 1) return gather(scores, reshape(classes, {}), 0);
  if (classes.numel() == 0) return cast(classes, scores.dtype());
  return squeeze(gather_elements(scores, unsqueeze(classes, {1}), 1), {1});
}

// `x` times the call's weight for each class.
Value class_weighted(const Call& c, Value x) {
  if (!c.has("weight")) return x;
  Dims shape(x.shape().size(), Dim(1));
  shape[static_cast<size_t>(class_axis(x))] = x.dim(class_axis(x));
  return x * reshape(cast(c.tensor("weight"), x.dtype()), shape);
}

// The loss, and the total weight of the samples that count.
Args likelihood_loss(const Call& c, Value log_p) {
  Value target = cast(c.tensor("target"), DType::I64);
  if (log_p.rank() == 1) target = reshape(target, {});
  const Value ignored = equal(target, c["ignore_index"].dim());
  const Value classes = where(ignored, 0, target);
  Value weights = cast(logical_not(ignored), log_p.dtype());
  Value losses = -score_of(log_p, classes);
  if (c.has("weight")) {
    weights = weights * gather(cast(c.tensor("weight"), log_p.dtype()), classes, 0);
    losses = losses * weights;
  }
  if (const double smoothing = c["label_smoothing"].value_or(0.0).number(); smoothing > 0) {
    const Value uniform = mean_over(class_weighted(c, log_p), {class_axis(log_p)});
    losses = losses * (1 - smoothing) - uniform * smoothing;
  }
  losses = where(ignored, 0, losses);
  const Reduction how = reduction_of(c);
  const bool totals = how != Reduction::None || log_p.rank() == 1;
  const Value total = totals ? sum_all(weights) : Operand(0).like(weights);
  if (how != Reduction::None) losses = sum_all(losses);
  if (how == Reduction::Mean) losses = losses / total;
  return {cast(losses, c.self().dtype()), cast(total, c.self().dtype())};
}

Arg cross_entropy(const Call& c) {
  const int64_t axis = class_axis(c.self());
  const Value log_p = c.call("log_softmax", {widened(c.self()), axis});
  if (!is_float(c.tensor("target").dtype())) return likelihood_loss(c, log_p)[0];
  Value shares = cast(c.tensor("target"), log_p.dtype());
  if (const double smoothing = c["label_smoothing"].number(); smoothing > 0) {
    shares = shares * (1 - smoothing) + smoothing / size_like(shares, log_p.dim(axis));
  }
  const Value losses = -sum_over(class_weighted(c, log_p * shares), {axis});
  return cast(reduced(c, losses), c.self().dtype());
}

// Samples as the rows of a matrix, also if there is only one.
Value as_rows(Value x) { return x.rank() == 2 ? x : reshape(x, {1, x.numel()}); }

Value class_numbers(const Call& c) {
  require(c.tensor("target").dtype() == DType::I64, "the target must be int64");
  return c.tensor("target");
}

Arg multi_margin(const Call& c) {
  const Value x = as_rows(widened(c.self()));
  const Value classes = flatten(class_numbers(c));
  const Value own = unsqueeze(score_of(x, classes), {1});
  Value gaps = maximum(x - own + c["margin"].number(), 0);
  if (is_number(c["p"], 2)) gaps = square(gaps);
  gaps = where(equal(unsqueeze(classes, {1}), iota(c.builder(), x.dim(1))), 0, gaps);
  Value losses = mean_over(gaps, {1});
  if (c.has("weight"))
    losses = losses * gather(flatten(cast(c.tensor("weight"), x.dtype())), classes, 0);
  return cast(reduced(c, reshape(losses, c.tensor("target").shape())), c.self().dtype());
}

// The loss, and which classes are targets. A sample's list of targets ends at the first negative.
Args multilabel_margin(const Call& c) {
  const Value x = as_rows(widened(c.self()));
  const Value target = as_rows(class_numbers(c));
  const Value listed = equal(cumsum(cast(less(target, 0), DType::I64), 1), 0);
  const Value names = equal(unsqueeze(target, {2}), iota(c.builder(), x.dim(1)));
  const Value is_target = reduce_any(logical_and(names, unsqueeze(listed, {2})), {1});
  const Value own = unsqueeze(gather_elements(x, where(listed, target, 0), 1), {2});
  const Value counts = logical_and(unsqueeze(listed, {2}), unsqueeze(logical_not(is_target), {1}));
  const Value gaps = where(counts, maximum(unsqueeze(x, {1}) - own + 1, 0), 0);
  Value losses = sum_over(gaps, {1, 2}) / x.dim(1);
  if (c.self().rank() < 2) losses = reshape(losses, {});
  const DType dtype = c.self().dtype();
  return {cast(reduced(c, losses), dtype), reshape(cast(is_target, dtype), c.self().shape())};
}

Value lengths_of(const Call& c, std::string_view name) {
  if (c[name].is_tensor()) return cast(flatten(c.tensor(name)), DType::I64);
  return c.builder().sizes(c[name].dims());
}

// Each sample's labels with a blank before, between and after them.
Value spaced_labels(const Call& c, Value lengths) {
  Builder& b = c.builder();
  const Value targets = cast(c.tensor("targets"), DType::I64);
  const Dim longest = targets.rank() == 2 ? targets.dim(1)
                                          : b.as_dim(reduce_max(lengths, {0}), {0, Interval::kMax});
  const Value starts =
      targets.rank() == 2 ? iota(b, targets.dim(0)) * longest : cumsum(lengths, 0, true);
  const Value states = iota(b, longest * 2 + 1);
  const Value is_label =
      logical_and(equal(remainder(states, 2), 1), less(states / 2, unsqueeze(lengths, {1})));
  const Value symbols = concat({flatten(targets), b.ints({c["blank"].integer()})}, 0);
  return gather(symbols, where(is_label, unsqueeze(starts, {1}) + states / 2, targets.numel()), 0);
}

// The forward algorithm over all alignments.
Arg connectionist_temporal(const Call& c) {
  Builder& b = c.builder();
  const bool batched = c.self().rank() == 3;
  const Value log_p = widened(batched ? c.self() : unsqueeze(c.self(), {1}));
  const Value frames = unsqueeze(lengths_of(c, "input_lengths"), {1});
  const Value lengths = lengths_of(c, "target_lengths");
  const Value labels = spaced_labels(c, lengths);
  const Value states = iota(b, labels.dim(1));
  const auto shifted = [&](Value x, int64_t by) { return gather(x, maximum(states - by, 0), 1); };
  const Value may_skip = logical_and(greater(states, 1), not_equal(labels, shifted(labels, 2)));
  const Value start =
      expand(where(equal(states, 0), 0, Operand(-kInfinity).like(log_p)), labels.shape());
  const Value alpha = iterate(log_p.dim(0), {start}, [&](Value time, const Values& now) {
    const Value step = where(greater(states, 0), shifted(now[0], 1), -kInfinity);
    const Value skip = where(may_skip, shifted(now[0], 2), -kInfinity);
    const Value emitted = gather_elements(gather(log_p, time, 0), labels, 1);
    const Value next = log_sum_exp(stack({now[0], step, skip}, 0), {0}) + emitted;
    return Values{where(less(time, frames), next, now[0])};
  })[0];
  const Value past_end = states - unsqueeze(lengths, {1}) * 2;
  const Value is_final = logical_or(equal(past_end, 0), equal(past_end, -1));
  Value losses = -log_sum_exp(where(is_final, alpha, -kInfinity), {1});
  if (c.flag("zero_infinity")) losses = where(equal(losses, kInfinity), 0, losses);
  if (reduction_of(c) == Reduction::Mean)
    losses = losses / maximum(cast(lengths, log_p.dtype()), 1);
  return cast(reduced(c, batched ? losses : squeeze(losses, {0})), c.self().dtype());
}

void add_regression_losses(LoweringRules& rules) {
  rules.add("mse_loss", elementwise([](const Call&, Value x, Value y) { return square(x - y); }));
  rules.add("l1_loss", elementwise([](const Call&, Value x, Value y) { return abs(x - y); }));
  rules.add("huber_loss", elementwise([](const Call& c, Value x, Value y) {
              return huber(x - y, c["delta"].number());
            }));
  rules.add("smooth_l1_loss", elementwise([](const Call& c, Value x, Value y) {
              const double beta = c["beta"].number();
              return beta == 0 ? abs(x - y) : huber(x - y, beta) / beta;
            }));
  rules.add("poisson_nll_loss", elementwise(poisson));
  rules.add("kl_div", elementwise([](const Call& c, Value x, Value y) {
              return c.flag("log_target") ? exp(y) * (y - x) : x_log_y(y, y) - y * x;
            }));
}

}  // namespace

void add_losses_rules(LoweringRules& rules) {
  add_regression_losses(rules);
  rules.add("binary_cross_entropy", elementwise(binary_cross_entropy));
  rules.add("binary_cross_entropy_with_logits", elementwise(binary_cross_entropy_of_logits));
  rules.add("soft_margin_loss",
            elementwise([](const Call&, Value x, Value y) { return log_one_plus(exp(-x * y)); }));
  rules.add("hinge_embedding_loss", elementwise(hinge_embedding));
  rules.add("cosine_embedding_loss", elementwise(cosine_embedding));
  rules.add("margin_ranking_loss", margin_ranking);
  rules.add("triplet_margin_loss", triplet_margin);
  rules.add({"nll_loss", "nll_loss2d", "nll_loss_nd"},
            [](const Call& c) { return likelihood_loss(c, widened(c.self()))[0]; });
  rules.add({"nll_loss_forward", "nll_loss2d_forward"},
            [](const Call& c) { return likelihood_loss(c, widened(c.self())); });
  rules.add("cross_entropy_loss", cross_entropy);
  rules.add("multi_margin_loss", multi_margin);
  rules.add("multilabel_margin_loss", [](const Call& c) { return multilabel_margin(c)[0]; });
  rules.add("multilabel_margin_loss_forward", multilabel_margin);
  rules.add("ctc_loss", connectionist_temporal);
}

}  // namespace opcast
