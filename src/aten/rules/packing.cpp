// Between padded batches, packed sequences and lists of sequences.
#include "aten/parts/packed_sequence.h"
#include "aten/rule.h"

namespace opcast {
namespace {

Value batch_first_if_asked(const Call& c, Value x) {
  return c.flag("batch_first") ? swap_axes(x, 0, 1) : x;
}

// Pads the first axis at one end.
Value pad_time(Value x, const Dim& length, const Operand& fill, bool on_the_left) {
  Dims amounts(x.rank(), Dim(0));
  const Dims none = amounts;
  require(x.rank() > 0, "a sequence needs a time axis");
  amounts.front() = length - x.dim(0);
  return on_the_left ? pad(x, amounts, none, fill) : pad(x, none, amounts, fill);
}

// The lengths are sorted, longest first.
Arg lower_pack_padded(const Call& c) {
  Builder& b = c.builder();
  const Value x = batch_first_if_asked(c, c.self());
  const Value lengths = cast(c.tensor("lengths"), DType::I64);
  const Dim longest = b.as_dim(select(lengths, 0, 0), {1, Interval::kMax});
  const Value batch_sizes =
      reduce_sum(cast(less(iota_along(b, longest, 0, 2), lengths), DType::I64), {1});
  return Args{Packing(batch_sizes, x.dim(1)).pack(narrow(x, 0, 0, longest)), batch_sizes};
}

Arg lower_pad_packed(const Call& c) {
  Builder& b = c.builder();
  const Value data = c.tensor("data");
  const Value batch_sizes = c.tensor("batch_sizes");
  const Packing packing(batch_sizes, b.as_dim(select(batch_sizes, 0, 0), {1, Interval::kMax}));
  const Value fill = to_tensor(b, c["padding_value"], data.dtype());
  const Value present = unsqueeze(packing.present(), axis_range(2, data.rank() + 1));
  const Value padded = where(present, packing.unpack(data), fill);
  const Dim length = max(c["total_length"].dim(), padded.dim(0));
  return Args{batch_first_if_asked(c, pad_time(padded, length, fill, false)), packing.lengths()};
}

Arg lower_pad_sequence(const Call& c) {
  Values sequences = c["sequences"].tensors();
  require(!sequences.empty(), "there are no sequences");
  const DType dtype = sequences.front().dtype();
  Dim longest = 0;
  for (const Value sequence : sequences) longest = max(longest, sequence.dim(0));
  for (Value& sequence : sequences) {
    sequence =
        pad_time(cast(sequence, dtype), longest, to_tensor(c.builder(), c["padding_value"], dtype),
                 c["padding_side"].string() == "left");
  }
  return stack(sequences, c.flag("batch_first") ? 0 : 1);
}

}  // namespace

void add_packing_rules(LoweringRules& rules) {
  rules.add("_pack_padded_sequence", lower_pack_padded);
  rules.add("_pad_packed_sequence", lower_pad_packed);
  rules.add("pad_sequence", lower_pad_sequence);
}

}  // namespace opcast
