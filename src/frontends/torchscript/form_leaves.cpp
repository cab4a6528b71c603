// From forms to values of the graph, and back.
#include <utility>

#include "aten/promotion.h"
#include "builder/ops.h"
#include "frontends/torchscript/form.h"
#include "frontends/torchscript/syntax.h"

namespace opcast::script {
namespace {

using Kind = Form::Kind;

bool is_leaf(const Form& form) { return form.kind >= Kind::Number && form.kind <= Kind::Vector; }

std::string part_name(const Form& form, size_t index) {
  if (form.kind == Kind::Maybe) return index == 0 ? ".present" : "";
  if (index < form.keys.size()) {
    const Datum& key = form.keys[index];
    return "." + (key.is_string() ? key.text() : to_string(key.arg()));
  }
  if (form.type != nullptr && index < form.type->fields.size()) {
    return "." + form.type->fields[index].name;
  }
  return cat(".", index);
}

// Stands where a path has no value, and is never read.
Value placeholder(Builder& b, const Form& leaf) {
  if (leaf.kind == Kind::Sequence) {
    return b.emit_typed(Op::SequenceEmpty, {}, {{"dtype", leaf.dtype}}, {leaf_type(b, leaf)})[0];
  }
  Dims shape;
  for (const std::optional<Dim>& size : leaf.shape) shape.push_back(size.value_or(0));
  return full(b, shape, 0, leaf.dtype);
}

Value leaf_value(Builder& b, const Form& leaf, const Form& description) {
  if (!description.leaf.is_none()) return to_tensor(b, description.leaf, leaf.dtype);
  if (description.parts.empty()) return placeholder(b, leaf);
  Values items;
  for (const Form& part : description.parts) {
    require(part.kind != Kind::Undefined, "a list holds an item that was never set");
    items.push_back(to_tensor(b, part.leaf, leaf.dtype));
  }
  if (leaf.kind == Kind::Vector) return stack(items, 0);
  return b.emit_typed(Op::SequenceConstruct, items, {}, {leaf_type(b, leaf)})[0];
}

// The columns of a list whose items are known.
void transpose_rows(Builder& b, const Form& table, const Form& list, Values& into) {
  std::vector<Form> columns(table.parts.size());
  for (const Form& item : list.parts) {
    Values row;
    flatten(b, *table.row, item, row);
    for (size_t i = 0; i < columns.size(); ++i) {
      Form& entry = columns[i].parts.emplace_back();
      entry.kind = Kind::Tensor;
      entry.leaf = row.at(i);
    }
  }
  for (size_t i = 0; i < columns.size(); ++i)
    into.push_back(leaf_value(b, table.parts[i], columns[i]));
}

}  // namespace

void collect_leaves(const Form& form, const std::string& path, std::vector<Leaf>& into) {
  if (form.fixed) return;
  if (is_leaf(form)) into.push_back({path, &form});
  for (size_t i = 0; i < form.parts.size(); ++i) {
    collect_leaves(form.parts[i], path + part_name(form, i), into);
  }
}

Type leaf_type(Builder& b, const Form& leaf) {
  Type type{
      leaf.dtype, {}, leaf.kind == Kind::Sequence ? Type::Kind::Sequence : Type::Kind::Tensor};
  for (const std::optional<Dim>& size : leaf.shape) {
    type.shape.push_back(size ? *size : b.graph().new_symbol());
  }
  return type;
}

void flatten(Builder& b, const Form& form, const Form& description, Values& into) {
  if (form.fixed) return;
  if (is_leaf(form)) {
    const bool is_packed = description.kind == Kind::Sequence;
    into.push_back(is_packed ? description.leaf.tensor() : leaf_value(b, form, description));
  } else if (description.kind == Kind::Undefined) {
    for (const Form& part : form.parts) flatten(b, part, description, into);
  } else if (form.kind == Kind::Table && description.kind == Kind::List) {
    transpose_rows(b, form, description, into);
  } else if (form.kind == Kind::Maybe && description.kind != Kind::Maybe) {
    if (!form.parts[0].fixed) into.push_back(b.integer(1, DType::Bool));
    flatten(b, form.parts[1], description, into);
  } else {
    for (size_t i = 0; i < form.parts.size(); ++i) {
      flatten(b, form.parts[i], description.parts.at(i), into);
    }
  }
}

Datum Rebuilder::datum(const Form& form) {
  if (form.fixed) return *form.fixed;
  switch (form.kind) {
    case Kind::Undefined:
      return Datum::undefined();
    case Kind::Broken:
      return Datum::broken(form.reason);
    case Kind::Number:
      return Arg::scalar_from(next());
    case Kind::Tensor:
      return Arg(machine_.allocate_among(next(), form.bases, form.layout));
    case Kind::Tuple:
      return Datum::tuple(contents(form).items, form.type);
    case Kind::Maybe: {
      const Data parts = contents(form).items;
      return Datum::maybe(parts[0].arg(), parts[1]);
    }
    case Kind::Either: {
      const Data parts = contents(form).items;
      machine_.has_eithers = true;
      return Datum::either(parts[0].arg(), parts[1], parts[2], form.reason);
    }
    default:
      break;
  }
  Datum copy = machine_.heap.add(contents(form));
  link(form.cells, copy.cell());
  return copy;
}

// Being a copy shows only if its source has another name, and one of the two changes.
void Rebuilder::link(const std::set<CellId>& sources, CellId copy) {
  Heap& heap = machine_.heap;
  for (const CellId source : sources) {
    const auto [first, is_first] = copies_.try_emplace(source, copy);
    const bool is_older = static_cast<size_t>(source) < first_new_cell_;
    if (is_first && !is_older) continue;
    heap.mark_shared(copy);
    heap.mark_shared(is_older ? source : first->second);
  }
}

void Rebuilder::link_parts(const Form& form, CellId copy) {
  link(form.cells, copy);
  for (const Form& part : form.parts) link_parts(part, copy);
}

Cell Rebuilder::contents(const Form& form) {
  Cell cell = Cell::of(form.kind == Kind::Dict     ? Cell::Kind::Dict
                       : form.kind == Kind::Object ? Cell::Kind::Object
                                                   : Cell::Kind::List);
  if (form.kind == Kind::Broken) cell.broken = form.reason;
  if (is_leaf(form)) cell.packed = machine_.allocate_among(next(), form.bases);
  for (const Form& part : form.parts) cell.items.push_back(datum(part));
  if (form.kind == Kind::Table) {
    cell.row = form.row;
    cell.columns = std::exchange(cell.items, {});
    // Items are copied in and out of a table; an empty list stands for those copies.
    link_parts(*form.row, machine_.list({}).cell());
  }
  cell.keys = form.keys;
  cell.type = form.type;
  return cell;
}

}  // namespace opcast::script
