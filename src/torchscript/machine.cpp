#include "torchscript/machine.h"

#include "build/ops.h"
#include "lower/scalars.h"
#include "support/interrupt.h"

namespace opcast::script {
namespace {

// A traced BERT takes about ten thousand steps.
constexpr size_t kMaxSteps = 3'000'000;
constexpr size_t kMaxDepth = 400;

}  // namespace

Machine::Machine(Lowering& target, int64_t archive_version)
    : lowering(target),
      builder(target.builder()),
      memory(target.memory()),
      version(archive_version) {}

void Machine::spend(size_t steps) {
  poll_interrupt();
  if (steps <= kMaxSteps - steps_) {
    steps_ += steps;
    return;
  }
  throw UnsupportedError(
      {{builder.origin(), "",
        cat("evaluating the TorchScript code did not finish within ", kMaxSteps, " steps"),
        "check for a loop that never ends, or make its length depend on an input"}});
}

Machine::Descent::Descent(Machine& machine) : machine_(machine) {
  machine.spend();
  if (machine.depth_ == kMaxDepth) {
    throw UnsupportedError({{machine.builder.origin(), "",
                             "the TorchScript code or its data is nested too deeply",
                             "check for a function that calls itself"}});
  }
  ++machine.depth_;
}

void Machine::raise(std::string message) const {
  throw Raised{std::move(message), builder.origin()};
}

void Machine::add_guard(const Raised& raised) {
  if (!raised.origin) return;
  guards.insert(cat(raised.origin->file, ":", raised.origin->line, ": ", raised.message));
}

Datum Machine::tensor(Value value) { return Arg(memory.allocate(value)); }

Value Machine::read(const Datum& tensor) { return memory.read(tensor.arg().handle()); }

Datum Machine::list(Data items) {
  spend(items.size());
  return heap.add(Cell::of(Cell::Kind::List, std::move(items)));
}

const Cell* Machine::cell_of(const Datum& datum, Cell::Kind kind) const {
  if (!datum.is(Datum::Kind::Cell)) return nullptr;
  const Cell& cell = heap[datum.cell()];
  if (cell.broken) Datum::broken(*cell.broken).check_usable();
  return cell.kind == kind ? &cell : nullptr;
}

Data Machine::items(const Datum& datum) {
  datum.check_usable();
  const Cell* cell = cell_of(datum, Cell::Kind::List);
  require(cell != nullptr || datum.is(Datum::Kind::Tuple), "expected a list or a tuple");
  if (cell == nullptr || !cell->packed) {
    const Data& known = cell != nullptr ? cell->items : datum.items();
    spend(known.size());
    return known;
  }
  const Value packed = memory.read(*cell->packed);
  require(packed.type().kind == Type::Kind::Tensor && packed.dim(0).is_static(),
          "this needs a list whose length is known at compile time",
          "pin the input sizes that the list's length depends on");
  Data numbers;
  for (int64_t i = 0; i < packed.dim(0).value(); ++i) {
    spend();
    numbers.emplace_back(Arg::scalar_from(select(packed, 0, i)));
  }
  return numbers;
}

Arg Machine::to_arg(const Datum& datum) {
  if (!datum.is(Datum::Kind::Cell) && !datum.is(Datum::Kind::Tuple)) return datum.arg();
  const Descent descent(*this);
  Args converted;
  for (const Datum& item : items(datum)) converted.push_back(to_arg(item));
  return converted;
}

Datum Machine::from_arg(const Arg& arg) {
  if (arg.is(Arg::Kind::DType)) return Arg(c10_code(arg.dtype()));
  if (!arg.is_list()) return arg;
  Data converted;
  for (const Arg& item : arg.items()) converted.push_back(from_arg(item));
  return list(std::move(converted));
}

Arg Machine::compute(std::string_view name, const Args& operands) {
  return scalar_operation(builder, name, operands);
}

Arg Machine::truth(const Datum& datum) {
  const Arg result =
      compute("bool", {datum.is_tensor() ? Arg::scalar_from(read(datum)) : datum.arg()});
  if (result.is(Arg::Kind::Bool)) return result;
  for (const auto& [condition, value] : facts) {
    if (condition == result.tensor()) return value;
  }
  return result;
}

TensorIds Machine::possible_bases(TensorId tensor) const {
  const TensorId base = memory.base_of(tensor);
  const auto found = related_.find(base);
  TensorIds bases = found == related_.end() ? TensorIds() : found->second;
  bases.insert(base);
  return bases;
}

TensorId Machine::allocate_among(Value value, const TensorIds& bases) {
  TensorIds closure;
  for (const TensorId base : bases) closure.merge(possible_bases(base));
  spend(closure.size());
  const TensorId tensor = memory.allocate(value);
  for (const TensorId other : closure) {
    memory.entangle(tensor, other);
    related_[other].insert(tensor);
  }
  related_[tensor] = std::move(closure);
  return tensor;
}

void Machine::put_in_doubt(TensorId base) {
  const TensorId witness = memory.allocate(builder.integer(0));
  memory.entangle(witness, base);
  memory.write(witness, builder.integer(1));
}

}  // namespace opcast::script
