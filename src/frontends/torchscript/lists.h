// Lists and tuples, whether or not their length and the index are known at compile time. Those that
// are not become ONNX sequences if they hold tensors, vectors if they hold numbers, and tables of
// both otherwise.
#pragma once

#include <cstddef>
#include <optional>

#include "frontends/torchscript/machine.h"

namespace opcast::script {

Dim length_of(Machine& machine, const Datum& list);
// An index may be negative, as in Python.
Datum item_at(Machine& machine, const Datum& list, const Dim& index);
// Before `index`, or at the end.
void insert_item(Machine& machine, const Datum& list, const std::optional<Dim>& index,
                 const Datum& item);
void erase_item(Machine& machine, const Datum& list, const Dim& index);
void set_item(Machine& machine, const Datum& list, const Dim& index, const Datum& item);
// For `a, b = list`.
Data unpack(Machine& machine, const Datum& list, size_t count);

// The sequence or the vector, if the list is held as one; else null.
Value packed_value(Machine& machine, const Datum& list);
// The same for any list of tensors or numbers that is not empty.
Value as_packed(Machine& machine, const Datum& list);
// A list that is held as `value`, whose items may share memory with `bases`.
Datum packed_list(Machine& machine, Value value, const TensorIds& bases = {});
// The type of one item of a sequence, with a new symbol for each size in which items may differ.
Type item_type(Value sequence);

}  // namespace opcast::script
