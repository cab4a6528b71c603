// Splits a model into ONNX segments and the steps between them. See docs/partitioning.md.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "driver/compile.h"
#include "support/json_text.h"
#include "write/write.h"

namespace opcast {

struct PartitionOptions {
  CompileOptions compile;
  int64_t min_block_size = 3;  // in PyTorch calls
  Strings torch_ops;           // "aten::topk" for all overloads, or one of them
  Strings torch_modules;       // paths, or the classes of leaf modules
  bool require_full_compilation = false;
  std::string provider_target;  // segments must suit this target too; may be empty
  std::string fallback_target;  // runs what `compile.target` cannot; if empty, PyTorch does
};

// One thing for the runtime to do. Values are those of Partition::graph.
struct Step;
using Steps = std::vector<Step>;

struct Step {
  enum class Kind : uint8_t { Onnx, Host };
  Kind kind = Kind::Host;
  std::vector<const Node*> nodes;

  // Of an Onnx step, whose compiled graph has one input and output for each of these.
  Values inputs, outputs;
  std::map<std::string, Interval> safe_ranges;  // of the inputs that were narrowed
  bool is_fallback = false;
  Compiled compiled;

  // Of a Host step: its nodes are Torch, AsComplex and Sizes nodes, or one If or Loop, and then
  // these are the steps of each of its regions.
  std::vector<Steps> regions;
};

struct Partition {
  std::unique_ptr<Graph> graph;
  Steps steps;
  Values constants;  // that host steps or the outputs need
  std::vector<Note> notes;
  std::vector<Refusal> fallbacks;  // each call that the target does not run, and why
  Strings warnings;                // about options that matched nothing
};

// Throws UnsupportedError for what neither side can run.
Partition partition(const FrontEnd& model, const PartitionOptions& options);

// What a value is called in a bundle.
std::string bundle_name(Value value);

// Visits the steps of regions too, each after the step that holds it.
void for_each_step(const Steps& steps, const std::function<void(const Step&)>& visit);

JsonText manifest_of(const Partition& partition);
// Replaces `folder` at once, if it is absent, empty or a bundle. Throws WriteError.
void write_bundle(const Partition& partition, const std::string& folder,
                  ExternalData external_data = ExternalData::Auto);
// The same, with whatever `fill` puts into the empty folder that it is given.
void replace_bundle(const std::string& folder, const std::function<void(const std::string&)>& fill);

// For people: segments, coverage, boundary types and the reason for each fallback.
std::string describe(const Partition& partition);
// The steps and the values between them, for Graphviz.
std::string to_dot(const Partition& partition);

}  // namespace opcast
