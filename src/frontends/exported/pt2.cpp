#include "frontends/exported/pt2.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include "formats/json.h"
#include "frontends/exported/pt2_graph.h"
#include "frontends/exported/pt2_output_names.h"
#include "frontends/exported/pt2_subclasses.h"
#include "frontends/exported/pt2_values.h"
#include "frontends/exported/pt2_weights.h"
#include "support/json_text.h"

namespace opcast {
namespace {

using InputKind = ExportedInput::Kind;
using OutputKind = ExportedOutput::Kind;

constexpr int64_t kNewestSchema = 8;
constexpr std::string_view kOldGraphRecord = "serialized_exported_program.json";
constexpr std::string_view kModelFolder = "models/";
constexpr std::string_view kJson = ".json";

std::string choose_model(const Archive& archive, const std::string& wanted) {
  const std::vector<std::string> names = pt2_model_names(archive);
  if (names.empty()) throw FormatError("the archive holds no exported program");
  if (wanted.empty() && names.size() == 1) return names.front();
  if (std::ranges::find(names, wanted) != names.end()) return wanted;
  const std::string problem =
      wanted.empty() ? "holds several models" : cat("has no model '", wanted, "'");
  throw UsageError(
      printable(cat("the archive ", problem, "; choose with --model (model_name= in Python)",
                    " from: ", join(names, ", "))));
}

void check_container(const Archive& archive) {
  if (!archive.contains("archive_version")) return;
  const std::string version = archive.read("archive_version").substr(0, 20);
  if (version.substr(0, version.find_first_of(" \r\n")) != "0") {
    throw FormatError(cat("the archive has container version ", printable(version),
                          ", and this opcast reads version 0. Upgrade opcast"));
  }
}

void check_schema(Json version) {
  const int64_t major = version.is_integer() ? version.integer() : version["major"].integer();
  if (major <= kNewestSchema) return;
  const int64_t minor = version.is_integer() ? 0 : version["minor"].integer();
  throw FormatError(cat("the archive has schema version ", major, ".", minor,
                        ", and this opcast reads up to ", kNewestSchema,
                        ".x. Upgrade opcast, or pass the live module to opcast.export"));
}

// Says what each input and output of the graph is.
class SignatureReader {
 public:
  SignatureReader(ExportedProgram& program, const Pt2Weights& weights, Json graph)
      : program_(program), weights_(weights), graph_inputs_(graph["inputs"].items()) {}

  void read(Json signature) {
    if (signature.find("input_specs")) {
      read_specs(signature);
    } else {
      read_name_tables(signature);
    }
  }

 private:
  const ExportedValue& next_input() const { return program_.graph.inputs[program_.inputs.size()]; }

  void add_weight(InputKind kind, const std::string& name) {
    const ExportedValue& value = next_input();
    if (weights_.is_wrapper(name) && is_only_unwrapped(program_.graph, value.name)) {
      program_.inputs.push_back({.kind = InputKind::Baked, .name = name});
      return;
    }
    const Tensor weight = weights_.find(name);
    const Type stored{weight.dtype(), to_dims(weight.shape())};
    if (value.kind != ExportedValue::Kind::Tensor || stored != value.type) {
      throw FormatError(printable(
          cat("the weight '", name, "' is ", stored, ", but the graph expects ", value.type)));
    }
    graph_names_[name] = value.name;
    program_.inputs.push_back({.kind = kind, .name = name, .weight = weight});
  }

  void add_user_input() {
    const ExportedValue& value = next_input();
    if (value.kind == ExportedValue::Kind::List)
      throw FormatError("an input of the graph is a list");
    if (value.kind == ExportedValue::Kind::None) {
      add_baked({}, graph_inputs_[program_.inputs.size()]);
      return;
    }
    graph_names_.emplace(value.name, value.name);
    program_.inputs.push_back({.name = value.name});
  }

  void add_baked(std::string name, Json value) {
    program_.inputs.push_back(
        {.kind = InputKind::Baked, .name = std::move(name), .baked = read_pt2_literal(value)});
  }

  void add_input(Json spec) {
    const std::string_view kind = spec.key();
    if (kind == "user_input") {
      add_user_input();
    } else if (kind == "parameter") {
      add_weight(InputKind::Parameter, spec["parameter_name"].string());
    } else if (kind == "buffer") {
      add_weight(InputKind::Buffer, spec["buffer_name"].string());
    } else if (kind == "tensor_constant") {
      add_weight(InputKind::Constant, spec["tensor_constant_name"].string());
    } else if (kind == "constant_input") {
      add_baked(spec["name"].string(), spec["value"]);
    } else if (kind == "token") {
      program_.inputs.push_back({.kind = InputKind::Baked});
    } else {
      refuse_program(
          cat("the program has an input of the kind '", kind, "', which ONNX cannot express"));
    }
  }

  void add_mutation(const std::string& target) {
    const auto found = graph_names_.find(target);
    if (found == graph_names_.end()) {
      throw FormatError(
          cat("an output is written to '", printable(target), "', which is no input"));
    }
    program_.outputs.push_back({OutputKind::Mutation, found->second});
  }

  void add_output(Json spec) {
    const std::string_view kind = spec.key();
    constexpr std::string_view kMutation = "_mutation";
    if (kind.ends_with(kMutation)) {
      add_mutation(spec[cat(kind.substr(0, kind.size() - kMutation.size()), "_name")].string());
    } else {
      // The losses and gradients of a joint graph are results like any other.
      program_.outputs.push_back({kind == "token" ? OutputKind::Ignored : OutputKind::User});
    }
  }

  void read_specs(Json signature) {
    const std::vector<Json> inputs = signature["input_specs"].items();
    const std::vector<Json> outputs = signature["output_specs"].items();
    if (inputs.size() != program_.graph.inputs.size() ||
        outputs.size() != program_.graph.outputs.size()) {
      throw FormatError("the archive's signature does not match its graph");
    }
    for (const Json spec : inputs) add_input(spec.alternative());
    for (const Json spec : outputs) add_output(spec.alternative());
  }

  // Torch 2.1.
  void read_name_tables(Json signature) {
    for (const ExportedValue& input : program_.graph.inputs) {
      if (const Json parameter = signature["inputs_to_parameters"].find(input.name)) {
        add_weight(InputKind::Parameter, parameter.string());
      } else if (const Json buffer = signature["inputs_to_buffers"].find(input.name)) {
        add_weight(InputKind::Buffer, buffer.string());
      } else {
        add_user_input();
      }
    }
    // The mutations come first, and the same value may be returned to the user too.
    const Json mutations = signature["buffers_to_mutate"];
    const size_t mutation_count = mutations.members().size();
    for (const ExportedArgument& output : program_.graph.outputs) {
      if (program_.outputs.size() < mutation_count) {
        add_mutation(mutations[output.text].string());
      } else {
        program_.outputs.emplace_back();
      }
    }
  }

  ExportedProgram& program_;
  const Pt2Weights& weights_;
  std::vector<Json> graph_inputs_;
  std::map<std::string, std::string> graph_names_;  // by PyTorch's name
};

void name_outputs(ExportedProgram& program, Json module) {
  const std::vector<Json> modules = module.find("module_call_graph").items();
  const Json call = modules.empty() ? module.find("call_spec") : modules[0].find("signature");
  const Json out_spec = call.find("out_spec");
  if (!out_spec) return;
  program.metadata.emplace_back("opcast.out_spec", out_spec.view());
  const std::vector<std::string> names =
      pt2_output_names(out_spec.string(), module.find("treespec_namedtuple_fields"));
  if (std::ranges::count(program.outputs, OutputKind::User, &ExportedOutput::kind) !=
      std::ssize(names)) {
    return;
  }
  auto name = names.begin();
  for (ExportedOutput& output : program.outputs) {
    if (output.kind == OutputKind::User) output.name = *name++;
  }
}

void keep_guards(ExportedProgram& program, Json guards_code) {
  const std::vector<Json> guards = guards_code.items();
  if (guards.empty()) return;
  program.metadata.emplace_back("opcast.guards",
                                json_array_of(guards, std::mem_fn(&Json::view)).text());
}

}  // namespace

std::vector<std::string> pt2_model_names(const Archive& archive) {
  if (archive.contains(kOldGraphRecord)) return {"model"};
  std::vector<std::string> names;
  if (!archive.contains("archive_format")) return names;
  for (const std::string& record : archive.names(kModelFolder)) {
    if (!record.ends_with(kJson)) continue;
    names.push_back(
        record.substr(kModelFolder.size(), record.size() - kModelFolder.size() - kJson.size()));
  }
  return names;
}

ExportedProgram read_pt2(const Archive& archive, const std::string& model) {
  check_container(archive);
  const std::string name = choose_model(archive, model);
  const std::string record = archive.contains(kOldGraphRecord) ? std::string(kOldGraphRecord)
                                                               : cat(kModelFolder, name, kJson);
  const JsonDocument document(archive.read(record), record);
  const Json root = document.root();
  check_schema(root["schema_version"]);
  const Json module = root["graph_module"];
  ExportedProgram program;
  try {
    program.graph = read_pt2_graph(module["graph"], root.find("range_constraints"));
  } catch (const Declined& problem) {
    throw FormatError(
        cat("the archive has a size that makes no sense: ", printable(problem.what())));
  }
  const Pt2Weights weights(archive, name);
  SignatureReader(program, weights, module["graph"]).read(module["signature"]);
  unwrap_subclasses(program, std::bind_front(&Pt2Weights::find_inner, &weights));
  name_outputs(program, module);
  keep_guards(program, root.find("guards_code"));
  return program;
}

}  // namespace opcast
