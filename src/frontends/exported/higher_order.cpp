// The ops of torch.export that take graphs: control flow, and the grad-mode and autocast wrappers.
#include <algorithm>

#include "frontends/exported/walk.h"

namespace opcast {
namespace {

const ExportedGraph& graph_at(const ExportedCall& call, size_t position) {
  require(position < call.arguments.size() && call.arguments[position].second.graph != nullptr,
          "its graph is missing");
  return *call.arguments[position].second.graph;
}

Args joined(Args first, const Args& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Value as_condition(Value x) { return reshape(cast(x, DType::Bool), {}); }

Values as_tensors(Builder& b, const Args& arguments) {
  Values values;
  for (const Arg& argument : arguments) values.push_back(to_tensor(b, argument));
  return values;
}

// A loop carries Python scalars as tensors.
Args in_form_of(const Args& initial, const Values& carried) {
  Args arguments;
  for (size_t i = 0; i < initial.size(); ++i)
    arguments.push_back(initial[i].is_scalar() ? Arg::scalar_from(carried[i]) : Arg(carried[i]));
  return arguments;
}

}  // namespace

Args ExportedWalk::flat_arguments(const ExportedCall& call, size_t first, size_t end) const {
  Args flat;
  for (size_t i = first; i < std::min(end, call.arguments.size()); ++i) {
    const Arg argument = evaluate(call.arguments[i].second);
    flat = joined(std::move(flat), argument.is_list() ? argument.items() : Args{argument});
  }
  return flat;
}

Values ExportedWalk::run_region(const ExportedCall& call, size_t position, const Args& inputs) {
  const OriginPtr origin = lowering_.builder().origin();
  const Arg handles = lowering_.to_handles(inputs);
  const Memory::Snapshot start = lowering_.memory().snapshot();
  const Args outputs =
      ExportedWalk(lowering_, autocast_, depth_ + 1).run(graph_at(call, position), handles.items());
  lowering_.builder().set_origin(origin);
  require(lowering_.memory().written_since(start).empty(),
          "its body changes one of its inputs in place", "clone that input first");
  Args present = lowering_.to_values(outputs).items();
  std::erase_if(present, [](const Arg& output) { return output.is_none(); });
  return as_tensors(lowering_.builder(), present);
}

// cond(predicate, then, else, operands)
Values ExportedWalk::lower_cond(const ExportedCall& call) {
  const Args operands = lowering_.to_values(flat_arguments(call, 3, 4)).items();
  const Args predicate = lowering_.to_values(flat_arguments(call, 0, 1)).items();
  require(predicate.size() == 1, "its predicate is missing");
  const Value condition = as_condition(to_tensor(lowering_.builder(), predicate.front()));
  if (const std::optional<double> known = constant_number(condition))
    return run_region(call, *known != 0 ? 1 : 2, operands);
  return if_else(
      condition, [&] { return run_region(call, 1, operands); },
      [&] { return run_region(call, 2, operands); });
}

// while_loop(condition, body, carried, others)
Values ExportedWalk::lower_while_loop(const ExportedCall& call) {
  Builder& b = lowering_.builder();
  const Args initial = lowering_.to_values(flat_arguments(call, 2, 3)).items();
  const Args others = lowering_.to_values(flat_arguments(call, 3, 4)).items();
  const auto run_on = [&](size_t position, const Values& carried) {
    require(carried.size() == initial.size(),
            "its body returns another number of values than it takes");
    return run_region(call, position, joined(in_form_of(initial, carried), others));
  };
  const auto goes_on = [&](const Values& carried) {
    const Values verdict = run_on(0, carried);
    require(verdict.size() == 1, "its condition is not one value");
    return as_condition(verdict.front());
  };
  const Values start = as_tensors(b, initial);
  return loop(b, {}, goes_on(start), start, [&](Value, const Values& carried) {
    const Values next = run_on(1, carried);
    return LoopStep{next, {}, goes_on(next)};
  });
}

// scan(body, initial, sequences, others), and map(body, sequences, others), which carries nothing.
Values ExportedWalk::lower_scan(const ExportedCall& call, const Args& initial, size_t sequences) {
  Builder& b = lowering_.builder();
  const Values sources =
      lowering_.to_values(flat_arguments(call, sequences, sequences + 1)).tensors();
  const Args others =
      lowering_.to_values(flat_arguments(call, sequences + 1, sequences + 2)).items();
  require(!sources.empty(), "it has no sequence to run over");
  return loop(b, b.size(sources.front().dim(0)), {}, as_tensors(b, initial),
              [&](Value step, const Values& carried) {
                Args inputs = in_form_of(initial, carried);
                for (const Value source : sources) inputs.emplace_back(gather(source, step, 0));
                const Values outputs = run_region(call, 0, joined(inputs, others));
                require(outputs.size() >= initial.size(), "its body returns too few values");
                const auto middle = outputs.begin() + std::ssize(initial);
                return LoopStep{{outputs.begin(), middle}, {middle, outputs.end()}, {}};
              });
}

// associative_scan(combine, sequences, others). The graph takes the totals, then the next items.
Values ExportedWalk::lower_associative_scan(const ExportedCall& call) {
  Builder& b = lowering_.builder();
  const Values sources = lowering_.to_values(flat_arguments(call, 1, 2)).tensors();
  const Args others = lowering_.to_values(flat_arguments(call, 2, 3)).items();
  require(!sources.empty(), "it has no sequence to run over");
  const auto items_at = [&](Value step) {
    Values items;
    for (const Value source : sources) items.push_back(gather(source, step, 0));
    return items;
  };
  const Values first = items_at(b.integer(0));
  const Values results =
      loop(b, b.size(sources.front().dim(0)), {}, first, [&](Value step, const Values& totals) {
        const Values items = items_at(step);
        const Args inputs = joined(joined(Arg(totals).items(), Arg(items).items()), others);
        const Values next = if_else(
            equal(step, 0), [&] { return items; }, [&] { return run_region(call, 0, inputs); });
        return LoopStep{next, next, {}};
      });
  return {results.begin() + std::ssize(first), results.end()};
}

Args ExportedWalk::call_higher_order(const ExportedCall& call) {
  const std::string_view name = std::string_view(call.op).substr(call.op.find("::") + 2);
  const auto run_inline = [&](size_t position, bool autocast) {
    return ExportedWalk(lowering_, autocast, depth_ + 1)
        .run(graph_at(call, position), flat_arguments(call, position + 1, call.arguments.size()));
  };
  if (name == "wrap_with_set_grad_enabled") return run_inline(1, autocast_);
  if (name == "wrap_with_autocast")
    return run_inline(4, Arg(flat_arguments(call, 2, 3)).ints() == Ints{1});
  if (name == "wrap" || name == "tag_activation_checkpoint") return run_inline(0, autocast_);

  Values values;
  if (name == "cond") {
    values = lower_cond(call);
  } else if (name == "while_loop") {
    values = lower_while_loop(call);
  } else if (name == "scan") {
    values = lower_scan(call, lowering_.to_values(flat_arguments(call, 1, 2)).items(), 2);
  } else if (name == "associative_scan") {
    values = lower_associative_scan(call);
  } else if (name == "map_impl") {
    values = lower_scan(call, {}, 1);
  } else {
    decline("opcast has no rule for this higher-order op",
            "write it with torch.cond, while_loop, scan or plain ops");
  }

  const bool is_one_list =
      call.results.size() == 1 && call.results[0].kind == ExportedValue::Kind::List;
  Args results;
  auto value = values.begin();
  for (const ExportedValue& recorded : is_one_list ? call.results[0].items : call.results) {
    if (recorded.kind == ExportedValue::Kind::None) {
      results.emplace_back();
      continue;
    }
    require(value != values.end(), "it has fewer results than PyTorch recorded");
    results.push_back(recorded.kind == ExportedValue::Kind::Tensor ? lowering_.to_handles(*value)
                                                                   : Arg::scalar_from(*value));
    ++value;
  }
  return results;
}

}  // namespace opcast
