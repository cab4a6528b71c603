// Where TorchScript's own values meet tensors.
#include <algorithm>

#include "aten/placement.h"
#include "aten/promotion.h"
#include "builder/ops.h"
#include "formulas/default_dtype.h"
#include "frontends/torchscript/builtins.h"
#include "frontends/torchscript/control_flow.h"
#include "frontends/torchscript/lists.h"

namespace opcast::script {
namespace {

Arg item_of(const Invocation& call) {
  const Value x = call.machine.read(call[0]);
  if (known_different(x.numel(), 1)) call.machine.raise("the tensor has not exactly one element");
  require(!is_complex(x.dtype()) && !is_quantized(x.dtype()),
          "this tensor's item is not supported");
  return Arg::scalar_from(x);
}

Datum to_list(Machine& machine, Value x) {
  const Machine::Descent descent(machine);
  if (x.rank() == 0) return Arg::scalar_from(x);
  if (!x.dim(0).is_static() && x.rank() == 1) {
    const DType dtype = is_float(x.dtype()) ? DType::F64 : DType::I64;
    return packed_list(machine, x.dtype() == DType::Bool ? x : cast(x, dtype));
  }
  Datum list = machine.list({});
  repeat(machine, x.dim(0), [&](const Dim& i) {
    insert_item(machine, list, std::nullopt, to_list(machine, select(x, 0, i)));
  });
  return list;
}

Value nested_numbers(Machine& machine, const Datum& data) {
  const Machine::Descent descent(machine);
  if (data.is_number()) return to_tensor(machine.builder, data.arg());
  if (const Value vector = packed_value(machine, data)) return vector;
  if (const Cell* table = machine.cell_of(data, Cell::Kind::List);
      table != nullptr && table->row && table->row->kind == Form::Kind::Vector) {
    return machine.read(call_builtin(machine, "aten::stack", {table->columns.at(0)}, {}));
  }
  Values rows;
  for (const Datum& item : machine.items(data)) rows.push_back(nested_numbers(machine, item));
  return rows.empty() ? full(machine.builder, {0}, 0, DType::F64) : stack(rows, 0);
}

Datum tensor_from_numbers(const Invocation& call) {
  const Value numbers = nested_numbers(call.machine, call[0]);
  const DType natural = is_float(numbers.dtype()) ? default_dtype() : numbers.dtype();
  return call.machine.tensor(
      cast(numbers, call.optional(1, "dtype").arg().value_or(natural).dtype()));
}

// Of the many overloads of `to`, only the dtype and `copy` matter here.
Datum converted(const Invocation& call) {
  Machine& machine = call.machine;
  size_t next = 1;
  const bool has_device = call.size() > 1 && call[1].is_string();
  if (has_device || (call.size() > 2 && call[1].is_none() && !call[2].is(Arg::Kind::Bool))) ++next;
  Datum target = call.optional(call.size(), "dtype");
  if (next < call.size() && !call[next].is(Arg::Kind::Bool)) target = call[next++];
  const Arg dtype = target.is_tensor() ? machine.read(target).dtype()
                                       : target.arg().value_or(machine.read(call[0]).dtype());
  const Arg copy = call.optional(next + 1, "copy").arg().value_or(false);
  const Arg format = call.optional(next + 2, "memory_format").arg();
  if (dtype.dtype() == machine.read(call[0]).dtype() && !copy.boolean() && format.is_none()) {
    return call[0];
  }
  return machine.call(*find_schema("aten::to.dtype"),
                      {{"", call[0].arg()}, {"", dtype}, {"", false}, {"", copy}, {"", format}});
}

// unbind, chunk and split give a sequence if the number of pieces is known only at run time.
std::optional<Datum> run_time_pieces(const Invocation& call) {
  Machine& machine = call.machine;
  Builder& b = machine.builder;
  const bool unbinds = call.name == "unbind";
  const Value x = machine.read(call[0]);
  const int64_t axis =
      wrap_axis(call.optional(unbinds ? 1 : 2, "dim").arg().value_or(0).integer(), x.rank());
  Value lengths;
  if (unbinds) {
    if (x.dim(axis).is_static()) return std::nullopt;
  } else if (call.name == "chunk") {
    if (x.dim(axis).is_static() && call[1].arg().is_constant_number()) return std::nullopt;
    if (mod(x.dim(axis), call[1].arg().dim()) == 0 && call[1].arg().is_constant_number())
      return std::nullopt;
    lengths = b.size(max(ceil_div(x.dim(axis), call[1].arg().dim()), 1));
  } else if (call[1].is_number()) {
    if (ceil_div(x.dim(axis), call[1].arg().dim()).is_static()) return std::nullopt;
    lengths = b.size(call[1].arg().dim());
  } else {
    lengths = packed_value(machine, call[1]);
    if (!lengths) return std::nullopt;
  }
  Type type{x.dtype(), x.shape(), Type::Kind::Sequence};
  type.shape[static_cast<size_t>(axis)] = b.graph().new_symbol();
  if (unbinds) type.shape.erase(type.shape.begin() + axis);
  const Value pieces = emit(Op::SplitToSequence, unbinds ? Values{x} : Values{x, lengths},
                            {{"axis", axis}, {"keepdims", !unbinds}}, type);
  return packed_list(machine, pieces, {machine.memory.base_of(call[0].arg().handle())});
}

Arg is_contiguous(const Invocation& call) {
  Machine& machine = call.machine;
  const Value x = machine.read(call[0]);
  const std::optional<Ints> order = format_order(call.optional(1, "memory_format").arg(), x.rank());
  if (!order) return false;
  if (const Gaps gaps = gaps_in(x.shape(), machine.memory.layout(call[0].arg().handle()), *order))
    return machine.compute("eq", {*gaps, 0});
  // PyTorch's own layers ask only to decide on a copy, which changes no value.
  if (!machine.in_torch_nn)
    machine.builder.note(NoteKind::Capture, "is_contiguous is taken to be true here");
  return true;
}

std::optional<Datum> property(const Invocation& call) {
  Machine& machine = call.machine;
  const auto x = [&] { return machine.read(call[0]); };
  if (call.is({"size", "shape", "sym_size"})) {
    const Datum axis = call.optional(1, "dim");
    if (axis.is_none()) return machine.from_arg(x().shape());
    if (!axis.arg().is_constant_number())
      return item_at(machine, machine.from_arg(x().shape()), axis.arg().dim());
    const int64_t index = axis.arg().integer();
    if (index < -x().rank() || index >= x().rank()) machine.raise("dimension out of range");
    return Arg(x().dim(index));
  }
  if (call.name == "len") return Arg(x().dim(0));
  if (call.name == "dim") return Arg(x().rank());
  if (call.name == "numel") return Arg(x().numel());
  if (call.name == "dtype") return Arg(c10_code(x().dtype()));
  if (call.name == "element_size") return Arg(static_cast<int64_t>(byte_size(x().dtype())));
  if (call.name == "device") return Arg("cpu");
  if (call.name == "layout") return Arg(0);
  if (call.name == "is_floating_point") return Arg(is_float(x().dtype()));
  if (call.name == "is_complex") return Arg(is_complex(x().dtype()));
  if (call.name == "is_quantized") return Arg(is_quantized(x().dtype()));
  if (call.name == "is_contiguous") return is_contiguous(call);
  if (call.is({"is_cpu", "is_leaf"})) return Arg(true);
  if (call.is({"is_cuda", "is_mps", "is_xpu", "is_xla", "is_meta", "is_mkldnn", "is_nested",
               "is_sparse", "is_sparse_csr", "is_vulkan"})) {
    return Arg(false);
  }
  return std::nullopt;
}

}  // namespace

std::optional<Datum> call_about_tensor(const Invocation& call) {
  Machine& machine = call.machine;
  if (call.size() == 0) return std::nullopt;
  if (call.name == "NumToTensor") return machine.tensor(to_tensor(machine.builder, call[0].arg()));
  if (!call[0].is_tensor()) {
    return call.is({"tensor", "as_tensor"}) ? std::optional(tensor_from_numbers(call))
                                            : std::nullopt;
  }
  if (std::optional<Datum> result = property(call)) return result;
  if (call.is({"item", "ScalarImplicit"})) return item_of(call);
  if (call.is({"int", "float"})) return machine.compute(call.name, {item_of(call)});
  if (call.name == "bool") return machine.truth(item_of(call));
  if (call.name == "tolist") return to_list(machine, machine.read(call[0]));
  if (call.is({"to", "as_tensor"})) return converted(call);
  if (call.name == "data" && call.size() == 1) return machine.call("aten::detach", call.to_args());
  if (call.is({"cpu", "cuda", "requires_grad_", "to_mkldnn", "to_dense"}) &&
      call.size() <= (call.name == "requires_grad_" ? 2 : 1)) {
    return call[0];
  }
  if (call.is({"unbind", "chunk", "split", "split_with_sizes"})) return run_time_pieces(call);
  if (call.op == "prim::abs") return machine.call("aten::abs", call.to_args());
  return std::nullopt;
}

}  // namespace opcast::script
