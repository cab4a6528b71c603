#include "torchscript/lists.h"

#include <algorithm>
#include <utility>

#include "build/ops.h"
#include "torchscript/form.h"

namespace opcast::script {
namespace {

bool is_sequence(Value packed) { return packed.type().kind == Type::Kind::Sequence; }

// The items, if their number is known; else null.
const Data* known_items(const Machine& machine, const Datum& list) {
  if (list.is(Datum::Kind::Tuple)) return &list.items();
  list.check_usable();
  const Cell* cell = machine.cell_of(list, Cell::Kind::List);
  require(cell != nullptr, "expected a list");
  return cell->packed ? nullptr : &cell->items;
}

int64_t checked_index(const Machine& machine, const Dim& index, const Data& items) {
  const int64_t size = std::ssize(items);
  if (size == 0 || index.value() < -size || index.value() >= size) {
    machine.raise("list index out of range");
  }
  return index.value() < 0 ? index.value() + size : index.value();
}

Dim from_start(const Dim& index, const Dim& length) {
  return index + length * indicator_less(index, 0);
}

Form list_form(Machine& machine, const Datum& list) {
  Form form = describe(machine, list);
  if (form.kind == Form::Kind::Tuple) form.kind = Form::Kind::List;
  form.fixed.reset();
  return form;
}

struct Packed {
  Value value;
  TensorIds bases;
};

Packed pack(Machine& machine, const Form& form, const Form& description) {
  Values values;
  flatten(machine.builder, form, description, values);
  return {values.at(0), form.bases};
}

Packed pack(Machine& machine, const Datum& list) {
  if (const Data* items = known_items(machine, list); items != nullptr && items->empty()) {
    machine.raise("list index out of range");
  }
  const Form description = list_form(machine, list);
  return pack(machine, packed_form(description), description);
}

void store(Machine& machine, const Datum& list, Value value, const TensorIds& bases) {
  Cell contents;
  contents.packed = machine.allocate_among(value, is_sequence(value) ? bases : TensorIds());
  machine.heap.replace(list.cell(), std::move(contents));
}

}  // namespace

Type item_type(Value sequence) {
  Type type{sequence.dtype(), sequence.shape()};
  for (Dim& size : type.shape) {
    if (std::ranges::any_of(size.symbols(), is_anonymous)) {
      size = sequence.builder().graph().new_symbol();
    }
  }
  return type;
}

Value packed_value(Machine& machine, const Datum& list) {
  const Cell* cell = machine.cell_of(list, Cell::Kind::List);
  return cell != nullptr && cell->packed ? machine.memory.read(*cell->packed) : Value();
}

Value as_packed(Machine& machine, const Datum& list) { return pack(machine, list).value; }

Datum packed_list(Machine& machine, Value value, const TensorIds& bases) {
  Datum list = machine.list({});
  store(machine, list, value, bases);
  return list;
}

Dim length_of(Machine& machine, const Datum& list) {
  if (const Data* items = known_items(machine, list)) return std::ssize(*items);
  const Value packed = packed_value(machine, list);
  if (!is_sequence(packed)) return packed.dim(0);
  const Value length = emit(Op::SequenceLength, {packed}, {}, Type{DType::I64, {}});
  return machine.builder.as_dim(length, {0, Interval::kMax});
}

Datum item_at(Machine& machine, const Datum& list, const Dim& index) {
  if (const Data* items = known_items(machine, list); items != nullptr && index.is_static()) {
    return (*items)[static_cast<size_t>(checked_index(machine, index, *items))];
  }
  const Packed packed = pack(machine, list);
  const Value position = machine.builder.size(index);
  if (!is_sequence(packed.value)) return Arg::scalar_from(gather(packed.value, position, 0));
  const Value item = emit(Op::SequenceAt, {packed.value, position}, {}, item_type(packed.value));
  return Arg(machine.allocate_among(item, packed.bases));
}

void insert_item(Machine& machine, const Datum& list, const std::optional<Dim>& index,
                 const Datum& item) {
  Builder& b = machine.builder;
  const Dim length = length_of(machine, list);
  const Dim position = index ? min(max(from_start(*index, length), 0), length) : length;
  if (known_items(machine, list) != nullptr && position.is_static()) {
    Data& items = machine.heap.change(list.cell()).items;
    machine.spend((items.size() - static_cast<size_t>(position.value())) / 16);
    items.insert(items.begin() + position.value(), item);
    return;
  }
  const Form old = list_form(machine, list);
  const Form added = list_form(machine, Datum::tuple({item}));
  const Form both = packed_form(unify(packed_form(old), added));
  const Value before = pack(machine, both, old).value;
  Value after;
  if (both.kind == Form::Kind::Sequence) {
    Values operands{before, machine.read(item)};
    if (index) operands.push_back(b.size(position));
    after = emit(Op::SequenceInsert, operands, {}, leaf_type(b, both));
  } else {
    const Value number = pack(machine, both, added).value;
    after = index ? concat({narrow(before, 0, 0, position), number,
                            narrow(before, 0, position, length - position)},
                           0)
                  : concat({before, number}, 0);
  }
  store(machine, list, after, both.bases);
}

void erase_item(Machine& machine, const Datum& list, const Dim& index) {
  if (const Data* known = known_items(machine, list); known != nullptr && index.is_static()) {
    const int64_t position = checked_index(machine, index, *known);
    Data& items = machine.heap.change(list.cell()).items;
    machine.spend((items.size() - static_cast<size_t>(position)) / 16);
    items.erase(items.begin() + position);
    return;
  }
  const auto [before, bases] = pack(machine, list);
  if (is_sequence(before)) {
    const Value position = machine.builder.size(index);
    store(machine, list, emit(Op::SequenceErase, {before, position}, {}, before.type()), bases);
    return;
  }
  const Value head = slice(before, 0, 0, index);
  const Dim next = from_start(index, before.dim(0)) + 1;
  store(machine, list,
        index == -1 ? head : concat({head, slice(before, 0, next, Interval::kMax)}, 0), {});
}

void set_item(Machine& machine, const Datum& list, const Dim& index, const Datum& item) {
  if (const Data* known = known_items(machine, list); known != nullptr && index.is_static()) {
    const auto position = static_cast<size_t>(checked_index(machine, index, *known));
    machine.heap.change(list.cell()).items[position] = item;
    return;
  }
  const Dim position = from_start(index, length_of(machine, list));
  erase_item(machine, list, position);
  insert_item(machine, list, position, item);
}

Data unpack(Machine& machine, const Datum& list, size_t count) {
  if (list.is(Datum::Kind::Undefined) || list.is(Datum::Kind::Broken)) return Data(count, list);
  const auto wanted = static_cast<int64_t>(count);
  if (known_different(length_of(machine, list), wanted)) {
    machine.raise(cat("expected ", count, " values to unpack"));
  }
  Data items;
  for (int64_t i = 0; i < wanted; ++i) items.push_back(item_at(machine, list, i));
  return items;
}

}  // namespace opcast::script
