#include "frontends/torchscript/lists.h"

#include <algorithm>
#include <utility>

#include "aten/promotion.h"
#include "builder/ops.h"
#include "frontends/torchscript/form.h"

namespace opcast::script {
namespace {

bool is_sequence(Value packed) { return packed.type().kind == Type::Kind::Sequence; }

// The items, if their number is known; else null.
const Data* known_items(const Machine& machine, const Datum& list) {
  if (list.is(Datum::Kind::Tuple)) return &list.items();
  list.check_usable();
  const Cell* cell = machine.cell_of(list, Cell::Kind::List);
  require(cell != nullptr, "expected a list");
  return cell->has_known_items() ? &cell->items : nullptr;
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

Form nonempty_list_form(Machine& machine, const Datum& list) {
  if (const Data* items = known_items(machine, list); items != nullptr && items->empty()) {
    machine.raise("list index out of range");
  }
  return list_form(machine, list);
}

// With new lists as its columns, which the caller may change.
Cell copy_as_table(Machine& machine, const Form& table, const Form& description) {
  Values columns;
  flatten(machine.builder, table, description, columns);
  return Rebuilder(machine, std::move(columns), machine.heap.size()).contents(table);
}

Datum row_at(Machine& machine, const Cell& table, const Dim& index) {
  Values leaves;
  for (const Datum& column : table.columns) {
    const Datum entry = item_at(machine, column, index);
    leaves.push_back(entry.is_tensor() ? machine.read(entry)
                                       : to_tensor(machine.builder, entry.arg()));
  }
  const size_t first_copy = machine.heap.size();
  Datum row = Rebuilder(machine, std::move(leaves), 0).datum(*table.row);
  for (size_t id = first_copy; id < machine.heap.size(); ++id) {
    machine.heap.mark_shared(static_cast<CellId>(id));
  }
  return row;
}

void insert_row(Machine& machine, const Cell& table, const std::optional<Dim>& index,
                const Form& item) {
  Values leaves;
  flatten(machine.builder, *table.row, item, leaves);
  for (size_t i = 0; i < leaves.size(); ++i) {
    const Datum& column = table.columns.at(i);
    const bool holds_tensors = is_sequence(packed_value(machine, column));
    insert_item(machine, column, index,
                holds_tensors ? machine.tensor(leaves[i]) : Arg::scalar_from(leaves[i]));
  }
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

Value as_packed(Machine& machine, const Datum& list) {
  const Form description = nonempty_list_form(machine, list);
  const Form form = packed_form(description);
  require(form.kind != Form::Kind::Table, "this needs a list of tensors or of numbers");
  return pack(machine, form, description).value;
}

Datum packed_list(Machine& machine, Value value, const TensorIds& bases) {
  Datum list = machine.list({});
  store(machine, list, value, bases);
  return list;
}

Dim length_of(Machine& machine, const Datum& list) {
  if (const Data* items = known_items(machine, list)) return std::ssize(*items);
  const Value packed = packed_value(machine, list);
  if (!packed) return length_of(machine, machine.heap[list.cell()].columns.at(0));
  if (!is_sequence(packed)) return packed.dim(0);
  const Value length = emit(Op::SequenceLength, {packed}, {}, Type{DType::I64, {}});
  return machine.builder.as_dim(length, {0, Interval::kMax});
}

Datum item_at(Machine& machine, const Datum& list, const Dim& index) {
  if (const Data* items = known_items(machine, list); items != nullptr && index.is_static()) {
    return (*items)[static_cast<size_t>(checked_index(machine, index, *items))];
  }
  const Form description = nonempty_list_form(machine, list);
  const Form form = packed_form(description);
  if (form.kind == Form::Kind::Table) {
    return row_at(machine, copy_as_table(machine, form, description), index);
  }
  const Packed packed = pack(machine, form, description);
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
  if (both.kind == Form::Kind::Table) {
    Cell table = copy_as_table(machine, both, old);
    insert_row(machine, table, index, added.parts[0]);
    return machine.heap.replace(list.cell(), std::move(table));
  }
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
  const Form description = nonempty_list_form(machine, list);
  const Form form = packed_form(description);
  if (form.kind == Form::Kind::Table) {
    Cell table = copy_as_table(machine, form, description);
    for (const Datum& column : table.columns) erase_item(machine, column, index);
    return machine.heap.replace(list.cell(), std::move(table));
  }
  const auto [before, bases] = pack(machine, form, description);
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
