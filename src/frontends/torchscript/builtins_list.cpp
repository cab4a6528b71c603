// Python's operations on lists and tuples.
#include <algorithm>

#include "aten/promotion.h"
#include "builder/ops.h"
#include "frontends/torchscript/builtins.h"
#include "frontends/torchscript/control_flow.h"
#include "frontends/torchscript/lists.h"

namespace opcast::script {
namespace {

bool holds_numbers(Value packed) { return packed && packed.type().kind == Type::Kind::Tensor; }

Datum copy_of(Machine& machine, const Datum& list) {
  const Cell* cell = machine.cell_of(list, Cell::Kind::List);
  if (cell == nullptr || cell->has_known_items()) return machine.list(machine.items(list));
  Cell copy;
  copy.packed = cell->packed;
  copy.row = cell->row;
  copy.columns = cell->columns;
  return machine.heap.add(std::move(copy));
}

// Appends source[first + i * step] for each i below `count`.
void append_range(Machine& machine, const Datum& list, const Datum& source, const Dim& first,
                  const Dim& count, int64_t step) {
  repeat(machine, count, [&](const Dim& i) {
    insert_item(machine, list, std::nullopt, item_at(machine, source, first + i * step));
  });
}

void extend(Machine& machine, const Datum& list, const Datum& more) {
  append_range(machine, list, copy_of(machine, more), 0, length_of(machine, more), 1);
}

Datum sliced(const Invocation& call) {
  Machine& machine = call.machine;
  const Dim length = length_of(machine, call[0]);
  const int64_t step = call.optional(3, "step").arg().value_or(1).integer();
  if (step == 0) machine.raise("slice step cannot be zero");
  const Dim low = step > 0 ? 0 : -1;
  const Dim high = length + low;
  const auto bound = [&](const Datum& given, const Dim& otherwise) {
    // Before torch 1.9, "no bound" was the largest integer.
    if (given.is_none() || given.arg().dim() == Interval::kMax) return otherwise;
    const Dim index = given.arg().dim();
    return min(max(index + length * indicator_less(index, 0), low), high);
  };
  const Dim first = bound(call.optional(1, "start"), step > 0 ? low : high);
  const Dim end = bound(call.optional(2, "end"), step > 0 ? high : low);
  Datum result = machine.list({});
  if (length == 0) return result;
  append_range(machine, result, call[0], first, max(-floor_div(first - end, step), 0), step);
  return result;
}

Datum folded(const Invocation& call, std::string_view operation, const std::optional<Arg>& start) {
  Machine& machine = call.machine;
  const bool on_bools = call.is({"any", "all"});
  if (const Value vector = packed_value(machine, call[0]); holds_numbers(vector)) {
    const Arg whole = machine.tensor(vector).arg();
    return Arg::scalar_from(machine.read(machine.call(cat("aten::", call.name), {{"", whole}})));
  }
  std::optional<Arg> total = start;
  for (const Datum& item : machine.items(call[0])) {
    const Arg term = on_bools ? machine.truth(item) : item.arg();
    total = total ? machine.compute(operation, {*total, term}) : term;
  }
  if (!total) machine.raise("the list is empty");
  return *total;
}

// The list as a vector, if it holds numbers of which some are known only at run time; else null.
Value run_time_numbers(Machine& machine, const Datum& list) {
  if (const Value packed = packed_value(machine, list))
    return holds_numbers(packed) ? packed : Value();
  const auto is_unknown = [](const Datum& item) {
    return item.is_number() && !item.arg().is_constant_number();
  };
  return std::ranges::any_of(machine.items(list), is_unknown) ? as_packed(machine, list) : Value();
}

// int64 ones where `vector` holds the call's second argument.
Value matches_in(const Invocation& call, Value vector) {
  Machine& machine = call.machine;
  return cast(machine.read(machine.call("aten::eq",
                                        {{"", machine.tensor(vector).arg()}, {"", call[1].arg()}})),
              DType::I64);
}

Arg count_of(const Invocation& call) {
  Machine& machine = call.machine;
  if (const Value vector = packed_value(machine, call[0]); holds_numbers(vector)) {
    return Arg::scalar_from(reduce_sum(matches_in(call, vector), {0}));
  }
  Arg count = 0;
  for (const Datum& item : machine.items(call[0])) {
    count =
        machine.compute("add", {count, machine.compute("int", {equals(machine, item, call[1])})});
  }
  return count;
}

Dim index_of(const Invocation& call) {
  Value vector = run_time_numbers(call.machine, call[0]);
  if (!vector && call[1].is_number() && !call[1].arg().is_constant_number())
    vector = as_packed(call.machine, call[0]);
  if (vector) {
    const Value first =
        emit(Op::ArgMax, {matches_in(call, vector)}, {{"axis", 0}, {"keepdims", 0}});
    return call.machine.builder.as_dim(first, {0, Interval::kMax});
  }
  const Data items = call.machine.items(call[0]);
  const auto found = std::ranges::find_if(
      items, [&](const Datum& item) { return equals(call.machine, item, call[1]).boolean(); });
  if (found == items.end()) call.machine.raise("the item is not in the list");
  return found - items.begin();
}

Datum sorted(const Invocation& call) {
  Machine& machine = call.machine;
  const bool descending = call.optional(1, "reverse").arg().value_or(false).boolean();
  if (const Value vector = run_time_numbers(machine, call[0])) {
    const Datum both =
        machine.call("aten::sort", {{"", machine.tensor(vector).arg()}, {"", 0}, {"", descending}});
    return packed_list(machine, machine.read(both.items()[0]));
  }
  Data items = machine.items(call[0]);
  const auto is_less = [](const Datum& a, const Datum& b) {
    if (a.is_string()) return a.known_text() < b.known_text();
    if (a.is(Arg::Kind::Int)) return a.arg().integer() < b.arg().integer();
    return a.arg().number() < b.arg().number();
  };
  std::ranges::stable_sort(items, [&](const Datum& a, const Datum& b) {
    return descending ? is_less(b, a) : is_less(a, b);
  });
  return machine.list(std::move(items));
}

Datum repeated(Machine& machine, const Datum& list, const Dim& times) {
  Datum result = machine.list({});
  if (length_of(machine, list) == 1) {
    append_range(machine, result, list, 0, max(times, 0), 0);
    return result;
  }
  for (int64_t i = 0; i < times.value(); ++i) extend(machine, result, list);
  return result;
}

// torch.cat, torch.stack and their kin, of a sequence.
Datum joined(const Invocation& call, Value sequence) {
  Machine& machine = call.machine;
  Type type = item_type(sequence);
  const bool stacks = call.name == "stack" || (call.name == "vstack" && sequence.rank() == 1);
  const int64_t usual_axis = call.name == "hstack" && sequence.rank() > 1 ? 1 : 0;
  const int64_t axis = wrap_axis(call.optional(1, "dim").arg().value_or(usual_axis).integer(),
                                 sequence.rank() + (stacks ? 1 : 0));
  require(stacks || sequence.rank() > 0, "0-d tensors cannot be concatenated");
  const Dim length = machine.builder.graph().new_symbol();
  if (stacks) type.shape.insert(type.shape.begin() + axis, length);
  type.shape[static_cast<size_t>(axis)] = length;
  return machine.tensor(
      emit(Op::ConcatFromSequence, {sequence}, {{"axis", axis}, {"new_axis", stacks}}, type));
}

// torch.nn.utils.rnn.pad_sequence of a sequence.
Datum padded(const Invocation& call, Value sequence) {
  Machine& machine = call.machine;
  const Datum lengths = machine.list({});
  const Dim count = length_of(machine, call[0]);
  const auto item = [&](const Dim& i) { return machine.read(item_at(machine, call[0], i)); };
  require(sequence.rank() > 0, "a sequence needs a time axis");
  repeat(machine, count,
         [&](const Dim& i) { insert_item(machine, lengths, std::nullopt, Arg(item(i).dim(0))); });
  const Dim longest =
      machine.builder.as_dim(reduce_max(as_packed(machine, lengths), {0}), {0, Interval::kMax});
  const Value fill = to_tensor(
      machine.builder, call.optional(2, "padding_value").arg().value_or(0.0), sequence.dtype());
  const bool on_the_left =
      call.optional(3, "padding_side").arg().value_or("right").string() == "left";
  const Datum items = machine.list({});
  repeat(machine, count, [&](const Dim& i) {
    const Value x = item(i);
    const Dims none(x.shape().size(), 0);
    Dims amounts = none;
    amounts[0] = longest - x.dim(0);
    insert_item(
        machine, items, std::nullopt,
        machine.tensor(on_the_left ? pad(x, amounts, none, fill) : pad(x, none, amounts, fill)));
  });
  const bool batch_first = call.optional(1, "batch_first").arg().value_or(false).boolean();
  return call_builtin(machine, "aten::stack", {items, Arg(batch_first ? 0 : 1)}, {});
}

std::optional<Datum> change_list(const Invocation& call) {
  Machine& machine = call.machine;
  const Datum& list = call[0];
  const auto replace = [&](const Datum& other) {
    machine.heap.replace(list.cell(), machine.heap[other.cell()]);
  };
  if (call.is({"pop", "Delete", "remove"})) {
    const Dim index =
        call.name == "remove" ? index_of(call) : call.optional(1, "idx").arg().value_or(-1).dim();
    Datum item = item_at(machine, list, index);
    erase_item(machine, list, index);
    return item;
  }
  if (call.name == "append") {
    insert_item(machine, list, std::nullopt, call[1]);
  } else if (call.name == "insert") {
    insert_item(machine, list, call[1].arg().dim(), call[2]);
  } else if (call.name == "_set_item") {
    set_item(machine, list, call[1].arg().dim(), call[2]);
  } else if (call.is({"extend", "add_"})) {
    extend(machine, list, call[1]);
  } else if (call.name == "clear") {
    replace(machine.list({}));
  } else if (call.name == "sort") {
    replace(sorted(call));
  } else if (call.name == "mul_") {
    replace(repeated(machine, list, call[1].arg().dim()));
  } else if (call.name == "reverse") {
    const Datum reversed = machine.list({});
    append_range(machine, reversed, list, -1, length_of(machine, list), -1);
    replace(reversed);
  } else {
    return std::nullopt;
  }
  return list;
}

}  // namespace

std::optional<Datum> call_on_list(const Invocation& call) {
  Machine& machine = call.machine;
  if (call.name == "mul" && call[0].is_number() && machine.cell_of(call[1], Cell::Kind::List)) {
    return repeated(machine, call[1], call[0].arg().dim());
  }
  if (call.size() == 0) return std::nullopt;
  const Datum& list = call[0];
  if (!list.is(Datum::Kind::Tuple) && !machine.cell_of(list, Cell::Kind::List)) return std::nullopt;
  if (call.name == "__getitem__") return item_at(machine, list, call[1].arg().dim());
  if (call.name == "len") return Arg(length_of(machine, list));
  if (call.name == "slice") return sliced(call);
  if (call.is({"list", "copy"})) return copy_of(machine, list);
  if (call.name == "add") {
    Datum sum = copy_of(machine, list);
    extend(machine, sum, call[1]);
    return sum;
  }
  if (call.name == "mul") return repeated(machine, list, call[1].arg().dim());
  if (call.name == "count") return count_of(call);
  if (call.name == "__contains__") return machine.compute("gt", {count_of(call), 0});
  if (call.name == "index") return Arg(index_of(call));
  if (call.name == "sorted") return sorted(call);
  if (call.is({"min", "max"}) && call.size() == 1) return folded(call, call.name, std::nullopt);
  if (call.name == "sum") return folded(call, "add", 0);
  if (call.name == "any") return folded(call, "or_", false);
  if (call.name == "all") return folded(call, "and_", true);
  if (call.name == "list_with_default") return list;
  if (call.name == "_infer_size") {
    const Dims other = machine.to_arg(call[1]).dims();
    return machine.from_arg(broadcast_shapes(machine.to_arg(list).dims(), other));
  }
  if (call.name == "pad_sequence") {
    if (const Value packed = packed_value(machine, list)) return padded(call, packed);
  }
  if (call.is({"cat", "concat", "concatenate", "stack", "vstack", "hstack"})) {
    if (const Value packed = packed_value(machine, list)) return joined(call, packed);
    if (length_of(machine, list) == 0) machine.raise("expected a non-empty list of tensors");
  }
  return change_list(call);
}

}  // namespace opcast::script
