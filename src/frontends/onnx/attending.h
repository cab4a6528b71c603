// What the several attention operators share. Heads are apart: [batch, heads, length, depth].
#pragma once

#include <optional>

#include "builder/ops.h"

namespace opcast::onnx {

// From [batch, length, heads * depth], and back. A tensor with four axes is apart already.
Value heads_apart(Value x, const Dim& heads);
Value heads_together(Value x);
// Repeats each head for the run of `heads` that it serves.
Value repeated_heads(Value x, const Dim& heads, int64_t axis = 1);

// `cache`, with `update` at `positions` along `axis`. The positions are [batch, length].
Value written_at(Value cache, Value positions, Value update, int64_t axis);

struct Attending {
  Value query, key, value;
  Value mask;  // null, or bools that say what is seen, or numbers to add to the scores
  std::optional<double> scale;
  double cap = 0;          // of the scores, if it is not 0
  bool is_causal = false;  // where the first query sees only the first key

  void add_mask(Value more);
  // Lets a query at place p see the keys from p - left to p + right, where those are not negative.
  // `offset` is the place of the first query, and broadcasts to the scores.
  void add_window(Value offset, int64_t left, int64_t right);

  Value result() const;

  // The scores as they are, capped, masked and after the softmax; and last the result.
  Values stages() const;
};

}  // namespace opcast::onnx
