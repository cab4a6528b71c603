#include "targets.h"

#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <vector>

#include "driver/compile.h"
#include "formats/pickle.h"
#include "formats/safetensors.h"
#include "formats/zip_writer.h"
#include "frontends/exported/front_end.h"
#include "frontends/exported/pt2.h"
#include "frontends/identify.h"
#include "frontends/onnx/front_end.h"
#include "frontends/torchscript/front_end.h"
#include "frontends/torchscript/syntax.h"
#include "ir/text.h"
#include "symbolic/parse.h"
#include "targets/profile.h"
#include "targets/table_text.h"
#include "targets/target.h"
#include "write/write.h"

namespace opcast {
namespace {

// A zip file survives few mutations, so these targets take "\n@@@NAME\nBYTES" for each record.
Records split_records(std::string_view input) {
  constexpr std::string_view kMark = "\n@@@";
  Records records;
  for (size_t at = input.find(kMark); at != std::string_view::npos; at = input.find(kMark)) {
    input.remove_prefix(at + kMark.size());
    const std::string_view record = input.substr(0, input.find(kMark));
    const size_t name_size = std::min(record.find('\n'), record.size());
    records.emplace(record.substr(0, name_size),
                    record.substr(std::min(name_size + 1, record.size())));
  }
  return records;
}

void archive(std::string_view input) {
  records_of(identify(own_bytes(std::string(input)), "input").archive);
}

void pickle(std::string_view input) {
  read_pickle(archive_of(split_records(input)), "data.pkl", "data/");
}

void safetensors(std::string_view input) {
  for (const auto& [name, tensor] : read_safetensors(own_bytes(std::string(input)), "input")) {
    std::vector<std::byte> bytes(tensor.bytes());
    tensor.read(0, tensor.numel(), bytes.data());
  }
}

void graph_json(std::string_view input) { read_pt2(archive_of(split_records(input))); }

void torchscript_source(std::string_view input) {
  script::SourceFile file{.record = "code/__torch__.py", .text = std::string(input)};
  script::parse_source(file, "__torch__");
}

void size_expression(std::string_view input) {
  parse_dim(input, [](const std::string& name) { return Dim::symbol(name); });
}

void ir_text(std::string_view input) { print_graph(*parse_graph(input)); }

void input_spec(std::string_view input) { to_string(parse_input_spec(input)); }

void profile(std::string_view input) { parse_profile(input, "input"); }

// The first two bytes of the input, which this removes, choose a target and one of its opsets.
CompileOptions take_options(std::string_view& input) {
  // Reading a profile takes far longer than compiling a small model.
  static const auto targets = [] {
    std::vector<std::shared_ptr<const Target>> loaded;
    for (const std::string& name : builtin_target_names())
      loaded.push_back(std::make_shared<const Target>(load_target(name)));
    return loaded;
  }();
  const auto take = [&](size_t choices) -> size_t {
    if (input.empty()) return 0;
    const auto byte = static_cast<uint8_t>(input.front());
    input.remove_prefix(1);
    return byte % choices;
  };
  CompileOptions options;
  options.loaded_target = targets[take(targets.size())];
  const Target& target = *options.loaded_target;
  options.target = target.name;
  options.opset =
      target.lowest_opset + static_cast<int>(take(target.highest_opset - target.lowest_opset + 1));
  options.suggest_opset = false;
  return options;
}

// Removes a line of input specs, with spaces between them.
std::vector<InputSpec> take_specs(std::string_view& input) {
  const std::string_view line = input.substr(0, input.find('\n'));
  input.remove_prefix(line.size());
  std::vector<InputSpec> specs;
  for (const std::string_view word : split_text(line, ' ')) specs.push_back(parse_input_spec(word));
  return specs;
}

void convert(const FrontEnd& model, const CompileOptions& options) {
  const Compiled compiled = compile(model, options);
  // A small model may describe gigabytes of weights, which is no fault.
  uint64_t bytes = 0;
  for_each_node(compiled.graph->body, [&](const Node& node) {
    if (const Tensor* weight = node.output().constant()) bytes += weight->bytes();
  });
  if (bytes < uint64_t{1} << 24U) serialize_model(*compiled.graph, {.opset = compiled.opset});
}

void conversion(std::string_view input) {
  CompileOptions options = take_options(input);
  options.front_end.inputs = take_specs(input);
  const ModelFile file = identify(own_bytes(write_zip(split_records(input))), "input");
  convert(file.format == ModelFormat::Pt2 ? exported_front_end(read_pt2(file.archive))
                                          : torchscript_front_end(file.archive),
          options);
}

// The body of a TorchScript method, so that nearly every mutation reaches the compiler's rules.
void script_body(std::string_view input) {
  CompileOptions options = take_options(input);
  options.front_end.inputs = take_specs(input);
  std::string code = "class M(Module):\n  def forward(self: __torch__.M";
  for (const InputSpec& spec : options.front_end.inputs) code += cat(", ", spec.name, ": Tensor");
  code += cat(") -> Tensor:", input, "\n");
  const Archive archive = archive_of({{"m/code/__torch__.py", code},
                                      {"m/data.pkl", "c__torch__\nM\n)\x81}b."},
                                      {"m/constants.pkl", ")."},
                                      {"m/byteorder", "little"},
                                      {"m/version", "10"}});
  convert(torchscript_front_end(archive), options);
}

void onnx_reader(std::string_view input) { onnx_front_end(own_bytes(std::string(input)), ""); }

void onnx_conversion(std::string_view input) {
  const CompileOptions options = take_options(input);
  convert(onnx_front_end(own_bytes(std::string(input)), ""), options);
}

}  // namespace

std::span<const FuzzTarget> fuzz_targets() {
  static constexpr auto kTargets = std::to_array<FuzzTarget>({
      {"archive", archive},
      {"pickle", pickle},
      {"safetensors", safetensors},
      {"graph_json", graph_json, true},
      {"torchscript_source", torchscript_source, true},
      {"size_expression", size_expression},
      {"ir_text", ir_text, true},
      {"input_spec", input_spec},
      {"profile", profile},
      {"conversion", conversion, true},
      {"script_body", script_body, true},
      {"onnx_reader", onnx_reader},
      {"onnx_conversion", onnx_conversion},
  });
  return kTargets;
}

void run_fuzz_target(const FuzzTarget& target, std::string_view input) {
  try {
    target.parse(input);
  } catch (const InternalError&) {
    throw;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer
  }
}

}  // namespace opcast
