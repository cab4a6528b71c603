#include "frontends/torchscript/outputs.h"

#include "aten/promotion.h"
#include "builder/ops.h"
#include "frontends/torchscript/lists.h"
#include "frontends/torchscript/syntax.h"

namespace opcast::script {
namespace {

Value leaf_value(Machine& machine, const Datum& datum) {
  if (datum.is_number()) return to_tensor(machine.builder, datum.arg());
  datum.check_usable();
  require(datum.is_tensor(), "the model returns something that ONNX has no type for",
          "return tensors and numbers, in tuples, lists and dicts");
  const Value value = machine.read(datum);
  require(!is_quantized(value.dtype()), "the model returns a quantized tensor",
          "return its dequantize() or its int_repr()");
  return is_complex(value.dtype()) ? as_pairs(value) : value;
}

Value as_optional(Value present, Value value) {
  Builder& b = value.builder();
  const Type type{value.dtype(), value.shape(), Type::Kind::Optional};
  return if_else(
      present, [&] { return b.emit_typed(Op::Optional, {value}, {}, {type}); },
      [&] { return b.emit_typed(Op::Optional, {}, {}, {type}); })[0];
}

struct Path {
  std::string text;
  bool has_key = false;

  Path operator/(const std::string& key) const { return {step(key), true}; }
  Path operator/(size_t index) const { return {step(cat(index)), has_key}; }
  std::string name() const { return has_key ? text : std::string(); }

 private:
  // Positions before the first key say nothing that the order of the outputs does not.
  std::string step(const std::string& part) const { return has_key ? text + "." + part : part; }
};

// `present` is null unless `datum` is inside an Optional.
void add_nested(Machine& machine, const Datum& datum, const Path& path, Value present) {
  const Machine::Descent descent(machine);
  if (datum.is_none()) return;
  if (datum.is(Datum::Kind::Maybe)) {
    const Value here = datum.items()[0].arg().tensor();
    return add_nested(machine, datum.items()[1], path, present ? logical_and(present, here) : here);
  }
  const Cell* cell = datum.is(Datum::Kind::Cell) ? &machine.heap[datum.cell()] : nullptr;
  if (cell != nullptr && cell->broken) Datum::broken(*cell->broken).check_usable();
  require(
      cell == nullptr || !cell->row,
      "the model returns a list of tuples, lists or dicts whose length is known only at run time",
      "return one list of tensors for each field, or pin the sizes that the length depends on");
  if (!datum.is(Datum::Kind::Tuple) && (cell == nullptr || cell->packed)) {
    const Value value = cell != nullptr ? packed_value(machine, datum) : leaf_value(machine, datum);
    require(!present || value.type().kind == Type::Kind::Tensor,
            "the model returns an optional list whose length is known only at run time");
    return machine.lowering.add_output(path.name(), present ? as_optional(present, value) : value);
  }
  const Data& items = cell != nullptr ? cell->items : datum.items();
  const Class* named = datum.tuple_type();
  for (size_t i = 0; i < items.size(); ++i) {
    Path inner = path / i;
    if (cell != nullptr && i < cell->keys.size() && cell->keys[i].is_string()) {
      inner = path / cell->keys[i].text();
    }
    if (named != nullptr && i < named->fields.size()) inner = path / named->fields[i].name;
    add_nested(machine, items[i], inner, present);
  }
}

}  // namespace

void add_outputs(Machine& machine, const Datum& result) { add_nested(machine, result, {}, {}); }

}  // namespace opcast::script
