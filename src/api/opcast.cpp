#include "opcast/opcast.h"

#include <utility>

#include "api/conversion.h"
#include "frontends/open_model.h"
#include "support/interrupt.h"
#include "targets/target.h"
#include "version.h"

namespace opcast {
namespace {

using Writer = std::function<void(const Graph&, const WriteOptions&)>;

ConvertResult result_of(const Compiled& compiled) {
  ConvertResult result{.opset = compiled.opset};
  const Graph& graph = *compiled.graph;
  for (const Value input : graph.body.parameters) {
    result.inputs.push_back({input->name, to_string(input.type())});
  }
  for (size_t i = 0; i < graph.body.results.size(); ++i) {
    result.outputs.push_back({graph.output_names[i], to_string(graph.body.results[i].type())});
  }
  for (const Note& note : compiled.notes) result.notes.push_back(to_string(note));
  if (const auto summary = summarise(compiled.weight_errors))
    result.weight_error = summary->overall;
  return result;
}

ConvertResult convert_with(const std::string& model_path, const ConvertOptions& options,
                           const Writer& write) {
  try {
    const InterruptScope scope([&] { return options.should_stop && options.should_stop(); });
    const Compiled compiled =
        compile(open_model(model_path, options.model), compile_options_for(options));
    write(*compiled.graph, write_options_for(options, compiled));
    return result_of(compiled);
  } catch (const std::exception&) {
    Failure failure = current_failure();
    return {failure.status, std::move(failure.message)};
  }
}

}  // namespace

ConvertResult convert(const std::string& model_path, const std::string& onnx_path,
                      const ConvertOptions& options) {
  return convert_with(model_path, options, [&](const Graph& graph, const WriteOptions& writing) {
    protect_inputs(model_path, options, onnx_path);
    write_model(graph, writing, onnx_path);
  });
}

ConvertResult convert_to_bytes(const std::string& model_path, std::string& onnx_bytes,
                               const ConvertOptions& options) {
  if (options.external_data) return {Status::BadArgument, "external_data needs an output file"};
  return convert_with(model_path, options, [&](const Graph& graph, const WriteOptions& writing) {
    onnx_bytes = serialize_model(graph, writing);
  });
}

std::vector<std::string> target_names() { return builtin_target_names(); }

std::string version() { return OPCAST_VERSION; }

}  // namespace opcast
