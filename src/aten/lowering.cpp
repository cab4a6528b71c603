// One call: its rule or its opaque form, and what it does to memory.
#include "aten/lowering.h"

#include <algorithm>
#include <utility>

#include "aten/mutation.h"
#include "aten/placement.h"
#include "formulas/default_dtype.h"
#include "support/interrupt.h"

namespace opcast {
namespace {

// Capture recorded each result's type, which checks the rule for free.
void check_against(const ExportedValue& expected, const Arg& result) {
  if (expected.kind == ExportedValue::Kind::List) {
    require(result.is_list() && result.items().size() == expected.items.size(),
            "opcast's rule gives another number of results than PyTorch recorded");
    for (size_t i = 0; i < expected.items.size(); ++i)
      check_against(expected.items[i], result.items()[i]);
  }
  if (expected.kind != ExportedValue::Kind::Tensor) return;
  require(result.is(Arg::Kind::Tensor),
          "opcast does not compute this result, which differs between PyTorch's own kernels");
  const Type& type = result.tensor().type();
  const auto same_size = [](const Dim& ours, const Dim& theirs) {
    return !ours.example() || !theirs.example() || ours.example() == theirs.example();
  };
  if (type.dtype != expected.type.dtype ||
      !std::ranges::equal(type.shape, expected.type.shape, same_size)) {
    decline(cat("opcast computes ", type, " where PyTorch recorded ", expected.type));
  }
}

// A result that fails the check is left to PyTorch, which matters only if the model uses it.
Arg checked(const Call& call, const std::vector<ExportedValue>& expected, const Arg& result) {
  // For a negative dim, capture records the wrong rank for these.
  if (call.schema().name.starts_with("aten::unique_") && call.has("dim") &&
      call["dim"].integer() < 0)
    return result;
  if (expected.size() == 1) check_against(expected.front(), result);
  if (expected.size() <= 1) return result;
  Args items = result.items();
  items.resize(expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    try {
      check_against(expected[i], items[i]);
    } catch (const Declined& mismatch) {
      items[i] = emit_opaque_call(call, expected, cat("result ", i, ": ", mismatch.what()), "")
                     .result.items()[i];
    }
  }
  return items;
}

bool is_narrower(const Arg& result, const std::vector<ExportedValue>& expected) {
  if (!result.is(Arg::Kind::Tensor) || expected.size() != 1) return false;
  const std::pair dtypes(result.tensor().dtype(), expected.front().type.dtype);
  return dtypes == std::pair(DType::F32, DType::F64) ||
         dtypes == std::pair(DType::C64, DType::C128);
}

// A custom op that returns nothing must change something, and without a schema we cannot say what.
bool has_unknown_effects(const Schema& schema, const std::vector<ExportedValue>& results) {
  return schema.results.empty() &&
         std::ranges::none_of(schema.parameters, &Parameter::is_written) &&
         !schema.name.starts_with("aten::") && !schema.name.starts_with("profiler::") &&
         std::ranges::all_of(schema.parameters,
                             [](const Parameter& parameter) { return parameter.type.empty(); }) &&
         (schema.name.ends_with('_') ||
          std::ranges::all_of(results, [](const ExportedValue& result) {
            return result.kind == ExportedValue::Kind::None;
          }));
}

bool sees_storage(const Schema& schema) {
  return is_one_of(schema, {"as_strided", "as_strided_copy", "as_strided_scatter", "sym_stride",
                            "stride", "resize_", "resize_as_"});
}

// The rules of such ops know only the tensor's elements in their order.
void check_storage_order(const Call& call, const Memory& memory, TensorId tensor) {
  const bool starts_storage =
      !call.has("storage_offset") ||
      product(memory.type_of(memory.base_of(tensor)).shape) == call.self().numel();
  const Gaps gaps = gaps_in(call.self().shape(), memory.layout(tensor));
  require(starts_storage && gaps && usually_closes(*gaps),
          "its result depends on how a view is laid out in memory",
          "call it on a contiguous clone of the tensor");
  if (*gaps == 0) return;
  call.builder().note(
      NoteKind::Capture,
      cat("its operand is taken to be contiguous, as it is where ", *gaps, " is 0"));
}

// Whether writing an element twice, in either order, leaves what writing it once does.
bool can_be_repeated(const Call& call) {
  if (is_one_of(call.schema(), {"copy", "index_put"})) {
    const Arg& source = call[call.has("src") ? "src" : "values"];
    return !call.flag("accumulate") && (!source.is_tensor() || source.tensor().numel() == 1);
  }
  return is_one_of(call.schema(), {"fill", "zero", "masked_fill", "index_fill", "relu", "abs"});
}

}  // namespace

Lowering::Lowering(Builder& builder, const FrontEndOptions& options)
    : builder_(builder), options_(options) {}

const Schema& Lowering::adopt(Schema schema) { return adopted_.emplace_back(std::move(schema)); }

Arg Lowering::to_values(const Arg& argument) {
  if (argument.is(Arg::Kind::Handle)) return memory_.read(argument.handle());
  if (!argument.is_list()) return argument;
  Args items;
  items.reserve(argument.items().size());
  for (const Arg& item : argument.items()) items.push_back(to_values(item));
  return items;
}

Arg Lowering::to_handles(const Arg& result) {
  if (result.is(Arg::Kind::Tensor)) return memory_.allocate(result.tensor());
  if (!result.is_list()) return result;
  Args items;
  for (const Arg& item : result.items()) items.push_back(to_handles(item));
  return items;
}

Arg Lowering::call(const Schema& schema, const Args& arguments, Origin origin, Expected expected) {
  poll_interrupt();
  origin.call = calls_++;
  if (origin.op.empty()) origin.op = schema.full_name();
  const auto place = std::make_shared<const Origin>(std::move(origin));
  builder_.set_origin(place);
  try {
    const bool mutates = std::ranges::any_of(schema.parameters, &Parameter::is_written);
    return mutates ? call_mutating(schema, arguments, expected)
                   : call_pure(schema, arguments, expected);
  } catch (const Declined& problem) {
    Strings types;
    for (const TensorId tensor : handles_in(arguments))
      types.push_back(to_string(memory_.type_of(tensor)));
    builder_.diagnostics().refuse({place, join(types, ", "), problem.what(), problem.advice()});
    throw;
  }
}

OpaqueResult Lowering::compute(const Call& call, Expected expected) {
  const std::optional<std::string> kept =
      options_.keep_opaque ? options_.keep_opaque(*builder_.origin()) : std::nullopt;
  const Builder::Checkpoint start = builder_.checkpoint();
  try {
    Arg result = apply_rule(call);
    if (expected != nullptr && default_dtype() == DType::F32 && is_narrower(result, *expected)) {
      // An archive does not record the default dtype, but a result like this one gives it away.
      builder_.roll_back(start);
      const DefaultDTypeScope wide(DType::F64);
      result = apply_rule(call);
    }
    const std::vector<ExportedValue> types =
        kept ? describe_results(call.schema(), result) : std::vector<ExportedValue>();
    // Size arithmetic needs no PyTorch, whichever module it is in.
    if (!kept || result.is_none() || result.is(Arg::Kind::Int) || result.is_constant_number()) {
      return {expected != nullptr ? checked(call, *expected, result) : result, {}};
    }
    builder_.roll_back(start);
    return emit_opaque_call(call, types, *kept, "");
  } catch (const Declined& problem) {
    if (expected == nullptr || has_unknown_effects(call.schema(), *expected)) throw;
    builder_.roll_back(start);
    return emit_opaque_call(call, *expected, kept.value_or(problem.what()), problem.advice());
  }
}

Arg Lowering::call_pure(const Schema& schema, const Args& arguments, Expected expected) {
  const Call call(builder_, schema, to_values(arguments).items());
  if (sees_storage(schema)) check_storage_order(call, memory_, arguments.at(0).handle());
  const Arg result = compute(call, expected).result;
  if (expected != nullptr && expected->size() > 1) {
    const ExportedValue all = {.kind = ExportedValue::Kind::List, .items = *expected};
    return place_results(memory_, call, arguments, result, &all);
  }
  return place_results(memory_, call, arguments, result,
                       expected != nullptr && !expected->empty() ? expected->data() : nullptr);
}

// `set_` makes a name refer to other memory, and changes no element.
void Lowering::set_storage(const Schema& schema, const Args& arguments) {
  const TensorId tensor = arguments.at(0).handle();
  const DType dtype = memory_.type_of(tensor).dtype;
  if (arguments.size() == 1) {
    memory_.rebind(tensor, memory_.allocate(full(builder_, {0}, 0, dtype), Layout::contiguous(1)));
    return;
  }
  require(arguments.size() == 2 && arguments[1].is(Arg::Kind::Handle),
          "it gives a tensor raw storage", "use as_strided, or pass set_ only a tensor");
  const TensorId source = arguments[1].handle();
  const Value value = memory_.read(source);
  require(value.dtype() == dtype || schema.name == "aten::set_data",
          "the two tensors differ in dtype");
  memory_.rebind(tensor, memory_.add_view(source, {}, value, memory_.layout(source)));
}

void Lowering::assign(const Arg& destination, const Arg& value, Resizing resizing) {
  if (destination.is_list()) {
    require(destination.items().size() == value.items().size(),
            "it writes another number of tensors than it computes");
    for (size_t i = 0; i < value.items().size(); ++i)
      assign(destination.items()[i], value.items()[i], resizing);
    return;
  }
  const Type type = memory_.type_of(destination.handle());
  const Value converted = to_tensor(builder_, value, type.dtype);
  const bool may_resize = resizing != Resizing::Never;
  const auto may_be_equal = [&](const Dim& a, const Dim& b) {
    return resizing == Resizing::Keeps ? a == b : !known_different(a, b);
  };
  const bool was_placeholder = may_resize && product(type.shape) == 0;
  if (!was_placeholder && std::ranges::equal(type.shape, converted.shape(), may_be_equal)) {
    memory_.write(destination.handle(), converted);
  } else {
    require(may_resize, "it changes the shape of a tensor in place",
            "use the form that returns a new tensor");
    const TensorId resized = memory_.allocate(converted, Layout::contiguous(converted.rank()));
    const TensorId old = memory_.duplicate(destination.handle());
    if (!was_placeholder && resizing == Resizing::Overwrites) memory_.put_in_doubt(old);
    memory_.rebind(destination.handle(), resized);
    if (!was_placeholder) memory_.entangle(resized, old);
  }
}

Arg Lowering::call_mutating(const Schema& schema, const Args& arguments, Expected expected) {
  if (is_one_of(schema, {"set_", "set_data"})) {
    set_storage(schema, arguments);
    return schema.results.empty() ? Arg() : arguments.front();
  }
  if (is_one_of(schema, {"detach_", "requires_grad_"})) return arguments.at(0);
  Args operands;
  Args destinations;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Parameter& parameter = schema.parameters[i];
    if (parameter.is_written) destinations.push_back(arguments[i]);
    if (!parameter.is_written || !parameter.is_keyword_only) operands.push_back(arguments[i]);
  }
  Arg written = destinations.size() == 1 ? destinations.front() : Arg(destinations);
  const bool has_own_rule = is_in_place(schema) && lowering_rules().has(schema);
  const Schema* functional = has_own_rule ? nullptr : functional_form(schema);

  if (functional == nullptr) {
    const Call call(builder_, schema, to_values(arguments).items());
    const OpaqueResult outcome = compute(call, expected);
    const std::vector<TensorId> changed = handles_in(destinations);
    for (size_t i = 0; i < outcome.written.size() && i < changed.size(); ++i)
      assign(changed[i], outcome.written[i], Resizing::Never);
    if (has_own_rule && outcome.written.empty()) assign(written, outcome.result, Resizing::Never);
    const bool returns_them = !schema.results.empty() && schema.results.front().is_written;
    return returns_them ? written : to_handles(outcome.result);
  }

  while (operands.size() < functional->parameters.size()) {
    operands.push_back(functional->parameters[operands.size()].default_value.value_or(Arg()));
  }
  // transpose_ and its kin change what the name refers to, and no element.
  if (is_in_place(schema) && functional->parameters.front().may_alias) {
    memory_.rebind(written.handle(), call_pure(*functional, operands, expected).handle());
    return written;
  }

  // sum(x, out=y) computes in y's dtype.
  const auto dtype = std::ranges::find(functional->parameters, "dtype", &Parameter::name);
  if (dtype != functional->parameters.end() && written.is(Arg::Kind::Handle)) {
    Arg& argument = operands[static_cast<size_t>(dtype - functional->parameters.begin())];
    argument = argument.value_or(memory_.type_of(written.handle()).dtype);
  }
  // The functional form may promote past the recorded dtype, so the record is only for PyTorch.
  const Call call(builder_, *functional, to_values(operands).items());
  Arg result;
  try {
    result = compute(call, nullptr).result;
  } catch (const Declined& problem) {
    if (expected == nullptr) throw;
    const Call original(builder_, schema, to_values(arguments).items());
    const Values outputs =
        emit_opaque_call(original, *expected, problem.what(), problem.advice()).written;
    result = written.is_list() ? Arg(outputs) : Arg(outputs.at(0));
  }
  if (written.is(Arg::Kind::Handle)) {
    const TensorId tensor = written.handle();
    if (sees_storage(schema)) check_storage_order(call, memory_, tensor);
    require(
        !memory_.layout(tensor).may_overlap(memory_.type_of(tensor).shape) || can_be_repeated(call),
        "it changes windows that overlap, so PyTorch's result depends on the order of its work",
        "call .clone() on the view before changing it");
  }
  assign(written, result,
         is_out_variant(schema) ? Resizing::Overwrites
         : sees_storage(schema) ? Resizing::Keeps
                                : Resizing::Never);
  return schema.results.empty() ? Arg() : written;
}

FrontEnd aten_front_end(std::function<void(Lowering&)> lower) {
  return [lower = std::move(lower)](const FrontEndOptions& options, Diagnostics& diagnostics) {
    auto graph = std::make_unique<Graph>();
    Builder builder(*graph, diagnostics);
    Lowering lowering(builder, options);
    try {
      lower(lowering);
      lowering.finish();
    } catch (const Declined& problem) {
      // `Lowering::call` records its own refusal before it throws.
      if (diagnostics.refusals.empty() || diagnostics.refusals.back().reason != problem.what()) {
        diagnostics.refuse({builder.origin(), "", problem.what(), problem.advice()});
      }
      diagnostics.throw_if_refused();
    }
    return graph;
  };
}

}  // namespace opcast
