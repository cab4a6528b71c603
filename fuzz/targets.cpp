#include "targets.h"

#include <algorithm>
#include <array>
#include <string>

#include "driver/compile.h"
#include "formats/pickle.h"
#include "formats/safetensors.h"
#include "formats/zip_writer.h"
#include "frontends/exported/front_end.h"
#include "frontends/exported/pt2.h"
#include "frontends/identify.h"
#include "frontends/torchscript/front_end.h"
#include "frontends/torchscript/syntax.h"
#include "ir/text.h"
#include "symbolic/parse.h"
#include "targets/profile.h"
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

// The record "specs" holds the input specs, one on each line.
void conversion(std::string_view input) {
  Records records = split_records(input);
  CompileOptions options{.opset = 9 + static_cast<int>(input.size() % 10)};
  options.suggest_opset = false;
  const std::string specs = records["specs"];
  for (size_t start = 0, end = specs.find('\n'); end != std::string::npos;
       end = specs.find('\n', start)) {
    options.front_end.inputs.push_back(parse_input_spec(specs.substr(start, end - start)));
    start = end + 1;
  }
  const ModelFile file = identify(own_bytes(write_zip(records)), "input");
  const Compiled compiled =
      compile(file.format == ModelFormat::Pt2 ? exported_front_end(read_pt2(file.archive))
                                              : torchscript_front_end(file.archive),
              options);
  serialize_model(*compiled.graph, {.opset = compiled.opset});
}

}  // namespace

std::span<const FuzzTarget> fuzz_targets() {
  static constexpr auto kTargets = std::to_array<FuzzTarget>({
      {"archive", archive},
      {"pickle", pickle},
      {"safetensors", safetensors},
      {"graph_json", graph_json},
      {"torchscript_source", torchscript_source},
      {"size_expression", size_expression},
      {"ir_text", ir_text},
      {"input_spec", input_spec},
      {"profile", profile},
      {"conversion", conversion},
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
