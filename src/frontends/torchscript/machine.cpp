#include "frontends/torchscript/machine.h"

#include <algorithm>
#include <array>
#include <memory>

#include "aten/scalars.h"
#include "builder/ops.h"
#include "support/interrupt.h"
#include "support/source_name.h"
#include "support/work_limit.h"
#include "symbolic/effort.h"

namespace opcast::script {
namespace {

// A traced BERT takes about ten thousand steps.
constexpr size_t kMaxSteps = work_limit(3'000'000);
constexpr size_t kMaxValues = work_limit(1'000'000);
constexpr size_t kMaxDepth = 400;
constexpr uint64_t kTermsPerStep = 4;

// TorchScript writes c10's enums as bare integers.
Arg decoded(const Parameter& parameter, const Arg& argument) {
  if (!argument.is(Arg::Kind::Int)) return argument;
  if (parameter.type == "Layout") {
    require(argument.integer() == 0, "only strided tensors are supported");
    return "strided";
  }
  if (parameter.type != "MemoryFormat") return argument;
  constexpr std::array kFormats{"contiguous_format", "preserve_format", "channels_last",
                                "channels_last_3d"};
  require(argument.integer() >= 0 && argument.integer() < std::ssize(kFormats),
          "unknown memory format");
  return kFormats[static_cast<size_t>(argument.integer())];
}

}  // namespace

Machine::Machine(Lowering& target, Dialect archive_dialect, const CallTyper& typer)
    : lowering(target),
      builder(target.builder()),
      memory(target.memory()),
      dialect(archive_dialect),
      typer_(typer),
      terms_paid_(terms_handled()) {}

void Machine::spend(size_t steps) {
  poll_interrupt();
  const uint64_t size_steps = (terms_handled() - terms_paid_) / kTermsPerStep;
  terms_paid_ += size_steps * kTermsPerStep;
  steps = std::min(steps, kMaxSteps + 1) + size_steps;
  if (builder.graph().value_count() > kMaxValues) {
    throw UnsupportedError(
        {{builder.origin(), "",
          cat("the TorchScript code unrolls past the limit of ", kMaxValues, " tensors"),
          "make the length of its loops depend on an input"}});
  }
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
    throw UnsupportedError(
        {{machine.builder.origin(), "", "the TorchScript code or its data is nested too deeply",
          "check for a function that calls itself"}});
  }
  ++machine.depth_;
}

void Machine::raise(std::string message) const {
  throw Raised{std::move(message), builder.origin()};
}

void Machine::refuse(const Declined& declined, const std::string& op) {
  Origin origin = builder.origin() ? *builder.origin() : Origin();
  origin.op = op;
  builder.diagnostics().refuse(
      {std::make_shared<const Origin>(std::move(origin)), "", declined.what(), declined.advice()});
}

void Machine::add_guard(const Raised& raised) {
  if (!raised.origin) return;
  guards.insert(
      cat(source_name(raised.origin->file), ":", raised.origin->line, ": ", raised.message));
}

Datum Machine::tensor(Value value) {
  return Arg(memory.allocate(value, Layout::contiguous(value.rank())));
}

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
  if (cell == nullptr || cell->has_known_items()) {
    const Data& known = cell != nullptr ? cell->items : datum.items();
    spend(known.size());
    return known;
  }
  const Value packed = cell->packed ? memory.read(*cell->packed) : Value();
  require(packed && packed.type().kind == Type::Kind::Tensor && packed.dim(0).is_static(),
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

Datum Machine::call(std::string_view op, const NamedArgs& arguments) {
  if (const Schema* schema = resolve_overload(op, arguments)) return call(*schema, arguments);
  if (overloads_of(op).empty()) {
    if (const std::optional<CallTypes> types = ask_types(std::string(op), arguments)) {
      return call(lowering.adopt(parse_schema(types->schema)), arguments);
    }
    decline("opcast does not know this operator, and the archive does not say what it returns",
            "import the library that registers it, and give torch.jit.load's result to "
            "opcast.compile, or to opcast.export with a translation");
  }
  Strings given;
  for (const auto& [name, argument] : arguments) {
    given.push_back(cat(name, name.empty() ? "" : "=", lowering.to_values(argument)));
  }
  decline(cat("no overload takes (", join(given, ", "), ")"));
}

std::optional<CallTypes> Machine::ask_types(const std::string& op, NamedArgs arguments) {
  if (!typer_) return std::nullopt;
  for (auto& argument : arguments) argument.second = lowering.to_values(argument.second);
  return typer_(op, arguments);
}

// A call that is refused gets a second try with its types, which lets it stay a PyTorch call.
Arg Machine::lower(const Schema& schema, const Args& arguments, const Origin& origin) {
  std::vector<Refusal>& refusals = builder.diagnostics().refusals;
  const size_t earlier = refusals.size();
  try {
    return lowering.call(schema, arguments, origin);
  } catch (const Declined&) {
    NamedArgs named;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Parameter& parameter = schema.parameters[i];
      named.emplace_back(parameter.is_keyword_only ? parameter.name : "", arguments[i]);
    }
    const std::string overload = schema.overload.empty() ? "default" : schema.overload;
    const std::optional<CallTypes> types = ask_types(cat(schema.name, ".", overload), named);
    if (!types) throw;
    refusals.resize(earlier);
    return lowering.call(schema, arguments, origin, &types->results);
  }
}

Datum Machine::call(const Schema& schema, const NamedArgs& arguments) {
  spend(10);
  Args bound = bind_arguments(schema, arguments);
  for (size_t i = 0; i < bound.size(); ++i) bound[i] = decoded(schema.parameters[i], bound[i]);
  Diagnostics& diagnostics = builder.diagnostics();
  const OriginPtr origin = builder.origin();
  Arg result;
  try {
    Origin place = origin ? *origin : Origin();
    place.op.clear();  // It is still that of the statement's previous call.
    result = lower(schema, bound, place);
  } catch (const Declined&) {
    if (diagnostics.refusals.empty()) throw;
    throw AlreadyRefused();
  }
  builder.set_origin(origin);
  const Datum converted = from_arg(result);
  return schema.results.size() > 1 ? Datum::tuple(items(converted)) : converted;
}

Arg Machine::compute(std::string_view name, const Args& operands) {
  return scalar_operation(builder, name, operands);
}

Arg Machine::truth(const Datum& datum) {
  return refined(compute("bool", {datum.is_tensor() ? Arg::scalar_from(read(datum)) : datum.arg()}))
      .arg();
}

void Machine::assume(Value condition, bool holds) {
  for (std::vector<std::pair<Value, bool>> pending{{condition, holds}}; !pending.empty();) {
    spend(1 + facts.size() / 64);  // for looking through them
    const auto [value, is_true] = facts.emplace_back(pending.back());
    pending.pop_back();
    if (const Node* negation = value.produced_by(Op::Not)) {
      pending.emplace_back(negation->input(0), !is_true);
    } else if (const Node* both = value.produced_by(is_true ? Op::And : Op::Or)) {
      for (const Value operand : both->inputs) pending.emplace_back(operand, is_true);
    }
  }
}

Datum Machine::refined(const Datum& datum) const {
  if (datum.is(Datum::Kind::Maybe)) {
    const Datum present = refined(datum.items()[0]);
    return present.is(Arg::Kind::Bool) ? Datum::maybe(present.arg(), datum.items()[1]) : datum;
  }
  if (datum.is(Datum::Kind::Either)) {
    const Datum which = refined(datum.items()[0]);
    return which.is(Arg::Kind::Bool) ? refined(datum.items()[which.arg().boolean() ? 1 : 2])
                                     : datum;
  }
  if (!datum.is(Arg::Kind::RuntimeScalar)) return datum;
  const Value asked = datum.arg().tensor();
  const Node* negation = asked.produced_by(Op::Not);
  for (const auto& [condition, holds] : facts) {
    if (condition == asked) return Arg(holds);
    if (negation != nullptr && condition == negation->input(0)) return Arg(!holds);
  }
  return datum;
}

TensorId Machine::allocate_among(Value value, const TensorIds& bases, Layout layout) {
  spend(bases.size());
  const TensorId tensor = memory.allocate(value, std::move(layout));
  for (const TensorId other : bases) memory.entangle(tensor, other);
  return tensor;
}

}  // namespace opcast::script
