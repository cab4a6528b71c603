// Describing and joining; form_leaves.cpp has the way to values and back.
#include "frontends/torchscript/form.h"

#include <algorithm>
#include <memory>
#include <utility>

namespace opcast::script {
namespace {

using Kind = Form::Kind;

Form of_kind(Kind kind) {
  Form form;
  form.kind = kind;
  return form;
}

Form broken(std::string reason) {
  Form form = of_kind(Kind::Broken);
  form.reason = std::move(reason);
  return form;
}

Form mismatch(const std::string& what) {
  return broken(cat("the paths of a run-time branch or loop leave ", what,
                    " in one variable, which ONNX cannot express"));
}

bool is_local(const Dim& dim) { return std::ranges::any_of(dim.symbols(), is_anonymous); }

void forget_local_sizes(Form& form) {
  for (std::optional<Dim>& size : form.shape) {
    if (size && is_local(*size)) size.reset();
  }
}

Form describe_number(const Arg& number) {
  if (number.is(Arg::Kind::Complex)) return of_kind(Kind::Constant);
  Form form = of_kind(Kind::Number);
  form.leaf = number;
  form.dtype = number.is(Arg::Kind::RuntimeScalar) ? number.tensor().dtype()
               : number.is(Arg::Kind::Bool)        ? DType::Bool
               : number.is(Arg::Kind::Int)         ? DType::I64
                                                   : DType::F64;
  return form;
}

// `payload` as an optional.
Form with_presence(Form payload, bool present) {
  Form form = of_kind(Kind::Maybe);
  form.parts = {describe_number(present), std::move(payload)};
  form.parts[0].fixed = Datum(present);
  return form;
}

Form describe_tensor(Machine& machine, TensorId tensor) {
  Form form = describe_contents(machine, tensor);
  form.bases = {machine.memory.base_of(tensor)};
  form.layout = common_layout(machine.memory.layout(tensor), machine.memory.layout(tensor));
  return form;
}

Form describe_parts(Machine& machine, Kind kind, const Data& items) {
  Form form = of_kind(kind);
  for (const Datum& item : items) form.parts.push_back(describe(machine, item));
  return form;
}

Form describe_unfixed(Machine& machine, const Datum& datum) {
  if (datum.is_none()) return with_presence(Form(), false);
  if (datum.is_number()) {
    Form form = describe_number(datum.arg());
    // Once its region has ended, the builder forgets which value such a symbol stands for.
    if (datum.is(Arg::Kind::Int) && is_local(datum.arg().dim())) {
      form.leaf = machine.builder.size(datum.arg().dim());
    }
    return form;
  }
  if (datum.is_tensor()) return describe_tensor(machine, datum.arg().handle());
  if (datum.is(Datum::Kind::Maybe)) return describe_parts(machine, Kind::Maybe, datum.items());
  if (datum.is(Datum::Kind::Either)) {
    Form form = describe_parts(machine, Kind::Either, datum.items());
    form.reason = datum.text();
    return form;
  }
  if (datum.is(Datum::Kind::Tuple)) {
    Form form = describe_parts(machine, Kind::Tuple, datum.items());
    form.type = datum.tuple_type();
    return form;
  }
  if (!datum.is(Datum::Kind::Cell) || (machine.heap[datum.cell()].kind == Cell::Kind::Object &&
                                       machine.heap.predates_begin(datum.cell()))) {
    return of_kind(Kind::Constant);
  }
  Form form = describe_contents(machine, datum.cell());
  form.cells = {datum.cell()};
  return form;
}

bool predates_region(const Machine& machine, const Datum& datum) {
  // With state, the regions are whole calls, and an input is another tensor in each.
  if (machine.regions.empty() || machine.lowering.options().state_io) return false;
  if (datum.is(Datum::Kind::Cell)) return machine.heap.predates_begin(datum.cell());
  return datum.is_tensor() &&
         machine.memory.base_of(datum.arg().handle()) == datum.arg().handle() &&
         !machine.memory.is_newer(datum.arg().handle(), machine.regions.back());
}

bool is_list(const Form& form) {
  return form.kind == Kind::List || form.kind == Kind::Sequence || form.kind == Kind::Vector ||
         form.kind == Kind::Table;
}

Form join_leaves(const Form& a, const Form& b) {
  if (a.dtype != b.dtype) return mismatch(cat("both ", a.dtype, " and ", b.dtype));
  if (a.shape.size() != b.shape.size()) {
    return mismatch(cat("tensors of rank ", a.shape.size(), " and ", b.shape.size()));
  }
  if (is_complex(a.dtype) || is_quantized(a.dtype)) return mismatch(cat("a ", a.dtype, " tensor"));
  Form form = of_kind(a.kind);
  form.dtype = a.dtype;
  form.shape = a.shape;
  for (size_t i = 0; i < a.shape.size(); ++i) {
    if (a.shape[i] != b.shape[i]) form.shape[i].reset();
  }
  form.layout = common_layout(a.layout, b.layout);
  form.bases = a.bases;
  form.bases.insert(b.bases.begin(), b.bases.end());
  return form;
}

Form pack(const Form& list);

// As general as it can be, so that later items fit too.
Form as_row(Form form) {
  if (form.kind != Kind::Constant) form.fixed.reset();
  form.is_outer = false;
  form.layout = {.overlapping = form.layout.overlapping};
  if (form.kind == Kind::List && !form.parts.empty() && form.parts[0].kind == Kind::Number) {
    std::set<CellId> cells = std::move(form.cells);
    form = pack(form);
    form.cells = std::move(cells);
  }
  if (form.kind == Kind::Vector) form.shape = {std::nullopt};
  forget_local_sizes(form);
  for (Form& part : form.parts) part = as_row(std::move(part));
  return form;
}

Form table_of(Form item) {
  Form table = of_kind(Kind::Table);
  table.row = std::make_shared<const Form>(as_row(std::move(item)));
  if (const std::string* reason = find_broken(*table.row)) return broken(*reason);
  std::vector<Leaf> leaves;
  collect_leaves(*table.row, {}, leaves);
  const auto is_sequence = [](const Leaf& leaf) { return leaf.form->kind == Kind::Sequence; };
  if (leaves.empty() || std::ranges::any_of(leaves, is_sequence)) {
    return broken(
        "a list whose length or index is known only at run time cannot hold strings, modules, or "
        "lists of tensors that vary in length");
  }
  for (const Leaf& leaf : leaves) {
    const bool is_number = leaf.form->kind == Kind::Number;
    Form& column = table.parts.emplace_back(of_kind(is_number ? Kind::Vector : Kind::Sequence));
    column.dtype = leaf.form->dtype;
    column.shape = leaf.form->shape;
    if (is_number) column.shape = {std::nullopt};
    column.bases = leaf.form->bases;
  }
  return table;
}

Form pack(const Form& list) {
  if (list.kind != Kind::List) return list;
  Form item;
  for (Form part : list.parts) {
    if (part.kind != Kind::Constant) part.fixed.reset();
    item = unify(item, part);
  }
  if (item.kind == Kind::Broken) return item;
  if (item.kind == Kind::Number) {
    item.kind = Kind::Vector;
    item.shape = {Dim(std::ssize(list.parts))};
    return item;
  }
  if (item.kind != Kind::Tensor) return table_of(std::move(item));
  item.kind = Kind::Sequence;
  return item;
}

Form join_lists(const Form& a, const Form& b) {
  const auto is_empty = [](const Form& list) {
    return list.kind == Kind::List && list.parts.empty();
  };
  const Form x = pack(is_empty(a) ? b : a);
  const Form y = pack(is_empty(b) ? a : b);
  if (x.kind == Kind::Broken) return x;
  if (y.kind == Kind::Broken) return y;
  if (x.kind != y.kind) return mismatch("lists of different types");
  if (x.kind == Kind::Table) {
    const Form table = table_of(unify(*x.row, *y.row));
    const auto fits = [&](const Form& list) {
      return list.kind != Kind::Table || list.parts.size() == table.parts.size();
    };
    return table.kind == Kind::Broken || (fits(a) && fits(b))
               ? table
               : mismatch("lists whose items differ in structure");
  }
  Form form = join_leaves(x, y);
  if (form.kind == Kind::Vector) form.shape = {std::nullopt};
  return form;
}

Form join_parts(const Form& a, const Form& b) {
  const auto same_key = [](const Datum& x, const Datum& y) { return identical(x, y); };
  if (a.parts.size() != b.parts.size() || !std::ranges::equal(a.keys, b.keys, same_key)) {
    return mismatch("dicts or tuples with different entries");
  }
  if (a.kind == Kind::Object && a.type != b.type) return mismatch("objects of different classes");
  Form form = of_kind(a.kind);
  form.keys = a.keys;
  form.type = a.type;
  for (size_t i = 0; i < a.parts.size(); ++i) form.parts.push_back(unify(a.parts[i], b.parts[i]));
  return form;
}

Form join_unfixed(const Form& a, const Form& b) {
  if (a.kind == Kind::Broken || a.kind == Kind::Either) return broken(a.reason);
  if (b.kind == Kind::Broken || b.kind == Kind::Either) return broken(b.reason);
  if (a.kind == Kind::Maybe && b.kind != Kind::Maybe) return join_parts(a, with_presence(b, true));
  if (a.kind != Kind::Maybe && b.kind == Kind::Maybe) return join_parts(with_presence(a, true), b);
  if (is_list(a) && is_list(b) &&
      (a.kind != Kind::List || b.kind != Kind::List || a.parts.size() != b.parts.size())) {
    return join_lists(a, b);
  }
  if (a.kind != b.kind) return mismatch("values of different types");
  if (a.kind == Kind::Constant) return mismatch("different strings, modules or functions");
  if (a.kind == Kind::Number || a.kind == Kind::Tensor) return join_leaves(a, b);
  return join_parts(a, b);
}

bool can_leave_a_branch(const Form& description) {
  const Form form = portable(description);
  std::vector<Leaf> leaves;
  collect_leaves(form, {}, leaves);
  return find_broken(form) == nullptr && std::ranges::none_of(leaves, [](const Leaf& leaf) {
           return is_complex(leaf.form->dtype) || is_quantized(leaf.form->dtype);
         });
}

Form either_of(bool is_first, Form first, Form second) {
  Form form = of_kind(Kind::Either);
  form.parts = {describe_number(is_first), std::move(first), std::move(second)};
  return form;
}

// Makes `other` one of the two cases of `either`, if it fits one, so that cases do not multiply.
std::optional<Form> join_case(const Form& either, Form& other) {
  for (const bool is_first : {true, false}) {
    if (either.kind != Kind::Either) break;
    const Form widened = either_of(is_first, is_first ? other : Form(), is_first ? Form() : other);
    Form form = join_parts(either, widened);
    if (find_broken(form) != nullptr) continue;
    form.reason = either.reason;
    other = widened;
    return form;
  }
  return std::nullopt;
}

}  // namespace

Form describe(Machine& machine, const Datum& datum) {
  const Machine::Descent descent(machine);
  if (datum.is(Datum::Kind::Undefined)) return {};

  if (datum.is(Datum::Kind::Broken)) return broken(datum.text());
  Form form =
      describe_unfixed(machine, datum.is(Datum::Kind::Plain) ? datum : machine.refined(datum));
  form.fixed = datum;
  form.is_outer = predates_region(machine, datum);
  return form;
}

Form describe_contents(Machine& machine, CellId id) {
  const Cell& cell = machine.heap[id];
  if (cell.broken) return broken(*cell.broken);
  if (cell.packed) {
    Form form = describe_tensor(machine, *cell.packed);
    if (form.kind == Kind::Broken) return form;
    const bool is_sequence = form.leaf.tensor().type().kind == Type::Kind::Sequence;
    form.kind = is_sequence ? Kind::Sequence : Kind::Vector;
    if (is_sequence) forget_local_sizes(form);
    return form;
  }
  if (cell.row) {
    Form table = of_kind(Kind::Table);
    table.row = cell.row;
    for (const Datum& column : cell.columns) {
      table.parts.push_back(describe_contents(machine, column.cell()));
    }
    const std::string* reason = find_broken(table);
    return reason != nullptr ? broken(*reason) : table;
  }
  const Kind kind = cell.kind == Cell::Kind::List   ? Kind::List
                    : cell.kind == Cell::Kind::Dict ? Kind::Dict
                                                    : Kind::Object;
  Form form = describe_parts(machine, kind, cell.items);
  form.keys = cell.keys;
  form.type = cell.type;
  return form;
}

Form describe_contents(Machine& machine, TensorId tensor) {
  try {
    const Value value = machine.memory.read(tensor);
    Form form = of_kind(Kind::Tensor);
    form.leaf = value;
    form.dtype = value.dtype();
    form.shape.assign(value.shape().begin(), value.shape().end());
    return form;
  } catch (const Declined& declined) {
    return broken(declined.what());
  }
}

Form unify(const Form& a, const Form& b) {
  if (a.kind == Kind::Undefined) return portable(b);
  if (b.kind == Kind::Undefined) return portable(a);
  const bool same = a.fixed && b.fixed && identical(*a.fixed, *b.fixed);
  Form form = same && a.kind == Kind::Constant ? a : join_unfixed(a, b);
  if (same) form.fixed = a.fixed;
  form.is_outer = same && a.is_outer;
  form.cells = a.cells;
  form.cells.insert(b.cells.begin(), b.cells.end());
  return form;
}

Form separate(Form& yes, Form& no) {
  Form form = unify(yes, no);
  const std::string* reason = find_broken(form);
  if (reason == nullptr) return form;
  if (form.kind == Kind::Tuple && yes.kind == no.kind) {
    for (size_t i = 0; i < form.parts.size(); ++i)
      form.parts[i] = separate(yes.parts[i], no.parts[i]);
    return form;
  }
  if (!can_leave_a_branch(yes) || !can_leave_a_branch(no)) return form;
  if (std::optional<Form> joined = join_case(yes, no)) return *joined;
  if (std::optional<Form> joined = join_case(no, yes)) return *joined;
  Form either = either_of(true, portable(yes), portable(no));
  either.reason = *reason;
  yes = either_of(true, std::move(yes), {});
  no = either_of(false, {}, std::move(no));
  return either;
}

Form portable(Form form) {
  const Arg number = form.fixed && form.fixed->is_number() ? form.fixed->arg() : Arg();
  const bool is_known =
      number.is_constant_number() || (number.is(Arg::Kind::Int) && !is_local(number.dim()));
  if (form.kind != Kind::Constant && !is_known && !form.is_outer) form.fixed.reset();
  forget_local_sizes(form);
  for (Form& part : form.parts) part = portable(std::move(part));
  return form;
}

bool same_layout(const Machine& machine, const Memory::Snapshot& start, const Form& a,
                 const Form& b) {
  const auto older_bases = [&](const Form& form) {
    return machine.memory.older_sources(form.bases, start);
  };
  if (a.fixed || b.fixed) return a.fixed && b.fixed;
  return a.kind == b.kind && a.shape == b.shape && a.layout == b.layout &&
         older_bases(a) == older_bases(b) &&
         std::ranges::equal(a.parts, b.parts, [&](const Form& x, const Form& y) {
           return same_layout(machine, start, x, y);
         });
}

const std::string* find_broken(const Form& form) {
  if (form.fixed) return nullptr;
  if (form.kind == Kind::Broken) return &form.reason;
  for (const Form& part : form.parts) {
    if (const std::string* reason = find_broken(part)) return reason;
  }
  return nullptr;
}

Form packed_form(const Form& list) {
  Form form = pack(list);
  if (form.kind == Kind::Broken) Datum::broken(form.reason).check_usable();
  form.fixed.reset();
  return form;
}

}  // namespace opcast::script
