// Plans the steps, compiles the segments, demotes what fails, and repeats.
#include "partition/partition.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_set>
#include <utility>

#include "driver/interface.h"
#include "driver/opaque.h"
#include "legalise/narrow.h"
#include "partition/schedule.h"
#include "partition/segment.h"
#include "precision/kept_modules.h"
#include "targets/target.h"

namespace opcast {
namespace {

bool needs_host(const Node& node) {
  if (node.op == Op::Opaque || node.op == Op::AsComplex || node.op == Op::AsQuantized) return true;
  return std::ranges::any_of(node.regions, [](const Region& region) {
    return std::ranges::any_of(region.nodes,
                               [](const Node* nested) { return needs_host(*nested); });
  });
}

bool names_op(const std::string& name, const Origin& origin) {
  const std::string qualified = name.find("::") == std::string::npos ? "aten::" + name : name;
  const std::string base = origin.op.substr(0, origin.op.find('.'));
  return name == origin.op || qualified == origin.op || qualified == base ||
         qualified + "_" == base || qualified == origin.op + ".default";
}

bool names_module(const std::string& name, const Origin& origin) {
  return origin.module == name || origin.module.starts_with(name + ".") ||
         origin.module_class == name;
}

// The shape profiles of TensorRT's provider cannot name an input that holds ',' or ':'.
void give_inputs_plain_names(const Graph& segment) {
  for (const Value input : segment.body.parameters) {
    if (input->name.find_first_of(",:") == std::string::npos) continue;
    std::ranges::replace_if(
        input->name, [](char letter) { return letter == ',' || letter == ':'; }, '_');
    input->name += cat("#input", input->id);
  }
}

class Partitioner {
 public:
  Partitioner(const FrontEnd& model, const PartitionOptions& options)
      : model_(model), options_(options) {
    Target target = load_target(options.compile.target);
    if (!options.provider_target.empty())
      target = intersect(target, load_target(options.provider_target));
    primary_ = options.compile;
    primary_.loaded_target = std::make_shared<const Target>(std::move(target));
    primary_.opset = choose_opset(*primary_.loaded_target, options.compile.opset);
    primary_.front_end.inputs.clear();
    primary_.precision = for_segments(primary_.precision);
    if (has_second_target()) {
      second_ = {.target = options.fallback_target,
                 .strict = primary_.strict,
                 .optimise = primary_.optimise,
                 .precision = primary_.precision};
      second_.loaded_target = std::make_shared<const Target>(load_target(options.fallback_target));
    }
  }

  Partition run() {
    while (!attempt()) {
    }
    if (options_.require_full_compilation && !result_.fallbacks.empty()) {
      for (Refusal& refusal : result_.fallbacks)
        refusal.advice = "turn off require_full_compilation to let it fall back";
      throw UnsupportedError(result_.fallbacks);
    }
    for (const Strings* names : {&options_.torch_ops, &options_.torch_modules}) {
      for (const std::string& name : *names) {
        if (!matched_.contains(name))
          result_.warnings.push_back(cat("nothing in the model is called ", printable(name)));
      }
    }
    return std::move(result_);
  }

 private:
  bool has_second_target() const { return !options_.fallback_target.empty(); }

  std::optional<std::string> reason_to_demote(const Origin& origin) {
    std::optional<std::string> reason;
    if (const auto found = demoted_.find(origin.call); found != demoted_.end())
      reason = found->second;
    for (const std::string& name : options_.torch_ops) {
      if (!names_op(name, origin)) continue;
      matched_.insert(name);
      reason = "the op was asked to fall back";
    }
    for (const std::string& name : options_.torch_modules) {
      if (!names_module(name, origin)) continue;
      matched_.insert(name);
      reason = "its module was asked to fall back";
    }
    return reason;
  }

  // Whether that is news.
  bool demote(const OriginPtr& origin, const std::string& reason) {
    return origin && origin->call >= 0 && demoted_.emplace(origin->call, reason).second;
  }

  bool on_target(const Node& node) {
    if (!node.regions.empty() && host_runs_control_flow_) return false;
    if (!has_second_target()) return !needs_host(node);
    if (node.op == Op::Custom) {
      const std::string domain = node.attributes.string_or("domain", "");
      if (!lists_domain(*primary_.loaded_target, domain) &&
          lists_domain(*second_.loaded_target, domain))
        demote(node.origin, cat("the target does not take the domain ", domain));
    }
    bool stays = !node.origin || !reason_to_demote(*node.origin);
    for (const Region& region : node.regions) {
      for (const Node* nested : region.nodes)
        stays = stays && (is_copied(*nested) || on_target(*nested));
    }
    return stays;
  }

  // False if something was demoted, so that the plan is out of date.
  bool attempt() {
    CompileOptions options = options_.compile;
    if (!has_second_target())
      options.front_end.keep_opaque = [this](const Origin& origin) {
        return reason_to_demote(origin);
      };
    if (has_second_target()) {
      options.front_end.takes_domain = [this](const std::string& domain) {
        return lists_domain(*second_.loaded_target, domain);
      };
    }
    diagnostics_ = {.strict = options.strict};
    result_ = {.graph = lower_model(model_, options, diagnostics_)};
    diagnostics_.throw_if_refused();
    check_patterns_match(*result_.graph, options.precision.kept_modules);
    declared_ = declared_ranges(*result_.graph, options);
    needed_.clear();
    is_stale_ = false;
    const size_t demotions = demoted_.size();
    result_.steps = plan(result_.graph->body, true);
    if (demoted_.size() > demotions) return false;
    if (!diagnostics_.refusals.empty() && !host_runs_control_flow_) {
      host_runs_control_flow_ = true;
      return false;
    }
    diagnostics_.throw_if_refused();
    result_.notes = diagnostics_.notes;
    list_fallbacks();
    return true;
  }

  // From the last block to the first, since later ones decide what earlier ones must return.
  Steps plan(const Region& region, bool is_body) {
    const std::vector<Block> blocks =
        schedule(region, [this](const Node& node) { return on_target(node); });
    if (blocks.size() > 1 || !is_body) demote_small_blocks(blocks);
    Steps steps;
    add_host_step(steps, {}, region.results);
    for (auto block = blocks.rbegin(); block != blocks.rend() && !is_stale_; ++block) {
      if (block->on_target || has_second_target()) {
        add_segment(steps, *block);
        continue;
      }
      auto end = block->nodes.end();
      while (end != block->nodes.begin()) {
        auto begin = end - 1;
        while (begin != block->nodes.begin() && (*begin)->regions.empty() &&
               (*(begin - 1))->regions.empty())
          --begin;
        add_host_step(steps, {begin, end}, {});
        end = begin;
      }
    }
    std::ranges::reverse(steps);
    return steps;
  }

  void demote_small_blocks(const std::vector<Block>& blocks) {
    if (options_.require_full_compilation) return;
    for (const Block& block : blocks) {
      std::set<const Origin*> calls;
      for (const Node* node : block.nodes) {
        calls.insert(node->origin.get());
        for (const Region& region : node->regions)
          for_each_node(region, [&](const Node& nested) { calls.insert(nested.origin.get()); });
      }
      if (!block.on_target || std::ssize(calls) >= options_.min_block_size) continue;
      const std::string reason =
          cat("its segment would have fewer calls than min_block_size, ", options_.min_block_size);
      for (const Node* node : block.nodes) is_stale_ = demote(node->origin, reason) || is_stale_;
    }
  }

  // The host computes a size right before it needs it.
  void supply(Value value, std::vector<const Node*>& nodes) {
    if (const Node* sizes = value.produced_by(Op::Sizes)) {
      if (std::ranges::find(nodes, sizes) != nodes.end()) return;
      for (const Value source : sizes->inputs) supply(source, nodes);
      nodes.push_back(sizes);
    } else if (needed_.insert(value.get()).second && value.constant() != nullptr) {
      result_.constants.push_back(value);
    }
  }

  // Appends in reverse order of running, as `plan` does.
  void add_host_step(Steps& steps, const std::vector<const Node*>& nodes, const Values& results) {
    Step calls;
    for (const Node* node : nodes) {
      if (node->op == Op::AsQuantized) {
        diagnostics_.refuse({node->origin, "", "a quantized tensor cannot cross to PyTorch",
                             "dequantize it first"});
      }
      for (const Value input : node->inputs) {
        if (input) supply(input, calls.nodes);
      }
      if (node->regions.empty()) {
        calls.nodes.push_back(node);
        continue;
      }
      Step control = {.nodes = {node}};
      for (const Region& region : node->regions) control.regions.push_back(plan(region, false));
      steps.push_back(std::move(control));
    }
    for (const Value result : results) supply(result, calls.nodes);
    if (!calls.nodes.empty()) steps.push_back(std::move(calls));
  }

  void add_segment(Steps& steps, const Block& block) {
    Step step = {.kind = Step::Kind::Onnx, .nodes = block.nodes, .is_fallback = !block.on_target};
    for (const Node* node : block.nodes) {
      std::ranges::copy_if(node->outputs, std::back_inserter(step.outputs),
                           [&](Value value) { return needed_.contains(value.get()); });
    }
    if (step.outputs.empty()) return;
    Segment segment = extract_segment(*result_.graph, block.nodes, step.outputs);
    step.inputs = segment.inputs;
    for (const Value input : step.inputs) needed_.insert(input.get());

    CompileOptions options = block.on_target ? primary_ : second_;
    if (options.int32 || options.loaded_target->implies_int32()) {
      options.input_ranges = step.safe_ranges = overflow_free_ranges(*segment.graph, declared_);
    }
    Diagnostics diagnostics = {.strict = options.strict};
    try {
      step.compiled = compile_graph(std::move(segment.graph), options, diagnostics);
    } catch (const UnsupportedError& error) {
      return react(block, error.refusals());
    }
    give_inputs_plain_names(*step.compiled.graph);
    for (const Note& note : diagnostics.notes)
      diagnostics_.note(note.kind, note.message, note.origin);
    steps.push_back(std::move(step));
  }

  void react(const Block& block, const std::vector<Refusal>& refusals) {
    bool progress = false;
    if (block.on_target) {
      for (const Refusal& refusal : refusals)
        progress = demote(refusal.origin, refusal.reason) || progress;
      if (!progress) demote_boundary(block, refusals.front().reason);
    }
    for (const Refusal& refusal : refusals) diagnostics_.refuse(refusal);
  }

  // A refusal that names no call is about an input or an output, such as its dtype or a dynamic
  // size. The calls at the segment's edge go first, and the rest gets another try.
  void demote_boundary(const Block& block, const std::string& reason) {
    const std::unordered_set<const Node*> inside(block.nodes.begin(), block.nodes.end());
    const auto comes_in = [&](Value value) {
      return value && value.constant() == nullptr && !inside.contains(value->producer);
    };
    const auto goes_out = [&](Value value) { return needed_.contains(value.get()); };
    for (const Node* node : block.nodes) {
      if (!node->regions.empty() && !host_runs_control_flow_) return;
    }
    for (const Node* node : block.nodes) {
      if (std::ranges::any_of(node->inputs, comes_in) ||
          std::ranges::any_of(node->outputs, goes_out)) {
        demote(node->origin, reason);
      }
    }
  }

  void list_fallbacks() {
    std::set<const Origin*> seen;
    for_each_step(result_.steps, [&](const Step& step) {
      if (step.kind == Step::Kind::Onnx && !step.is_fallback) return;
      for (const Node* node : step.nodes) {
        if (node->op == Op::Sizes || node->op == Op::AsComplex ||
            !seen.insert(node->origin.get()).second)
          continue;
        if (node->op == Op::Opaque) {
          result_.fallbacks.push_back(refusal_for(*node));
          result_.fallbacks.back().advice.clear();
        } else {
          const std::optional<std::string> reason =
              node->origin ? reason_to_demote(*node->origin) : std::nullopt;
          result_.fallbacks.push_back(
              {node->origin, "",
               reason.value_or("the target cannot run this control flow, or a part of it"), ""});
        }
      }
    });
  }

  const FrontEnd& model_;
  const PartitionOptions& options_;
  CompileOptions primary_, second_;
  std::map<int64_t, std::string> demoted_;  // by Origin::call, with the reason
  std::set<std::string> matched_;
  bool host_runs_control_flow_ = false;

  // Of one attempt.
  Partition result_;
  Diagnostics diagnostics_;
  InputRanges declared_;
  std::unordered_set<const ValueInfo*> needed_;
  bool is_stale_ = false;  // blocks were too small, so compiling the others would be wasted
};

}  // namespace

Partition partition(const FrontEnd& model, const PartitionOptions& options) {
  if (options.min_block_size < 1) throw UsageError("min_block_size must be at least 1");
  return Partitioner(model, options).run();
}

std::string bundle_name(Value value) {
  if (value->producer == nullptr && !value->name.empty()) return value->name;
  const OriginPtr& origin = value->producer != nullptr ? value->producer->origin : nullptr;
  const std::string stem = !value->name.empty()              ? value->name
                           : origin && !origin->name.empty() ? origin->name
                                                             : "value";
  return cat(stem, "#", value->id);
}

void for_each_step(const Steps& steps, const std::function<void(const Step&)>& visit) {
  for (const Step& step : steps) {
    visit(step);
    for (const Steps& region : step.regions) for_each_step(region, visit);
  }
}

}  // namespace opcast
