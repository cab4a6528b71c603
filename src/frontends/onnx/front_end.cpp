#include "frontends/onnx/front_end.h"

#include "frontends/onnx/boundary.h"
#include "frontends/onnx/importer.h"
#include "targets/onnx_schema.h"

namespace opcast {
namespace {

template <typename Action>
auto blaming(const std::string& path, const Action& action) {
  try {
    return action();
  } catch (const FormatError& error) {
    throw FormatError(cat(path.empty() ? "the model" : printable(path), ": ", error.what()));
  }
}

void check_opsets(const onnx::Opsets& opsets) {
  const auto own = opsets.find("");
  if (own == opsets.end() || (own->second >= kLowestOpset && own->second <= newest_opset())) return;
  throw UnsupportedError(
      {{.reason = cat("the file is at opset ", own->second, ", and opcast reads opsets ",
                      kLowestOpset, " to ", newest_opset()),
        .advice = own->second < kLowestOpset
                      ? "raise it with onnx.version_converter.convert_version first"
                      : "export it at an older opset, or update opcast"}});
}

std::unique_ptr<Graph> build_graph(const onnx::Model& model, const FrontEndOptions& options,
                                   Diagnostics& diagnostics) {
  check_opsets(model.opsets);
  for (const auto& [key, function] : model.functions) check_opsets(function.opsets);
  auto graph = std::make_unique<Graph>();
  Builder b(*graph, diagnostics);
  onnx::Importer importer(model, options, b);
  try {
    const Values inputs = onnx::add_inputs(model, options.inputs, b, importer);
    onnx::add_outputs(model, importer.import_model(inputs), importer, *graph);
  } catch (const Declined& problem) {
    throw UnsupportedError({{.reason = problem.what(), .advice = problem.advice()}});
  } catch (const IllTyped& problem) {
    throw FormatError(printable(problem.fault()));
  }
  return graph;
}

}  // namespace

FrontEnd onnx_front_end(StoragePtr bytes, const std::string& path) {
  const auto model = blaming(path, [&] {
    return std::make_shared<const onnx::Model>(onnx::read_model(std::move(bytes), path));
  });
  return [model, path](const FrontEndOptions& options, Diagnostics& diagnostics) {
    return blaming(path, [&] { return build_graph(*model, options, diagnostics); });
  };
}

Strings onnx_data_files(StoragePtr bytes, const std::string& path) {
  return blaming(path, [&] { return onnx::read_model(std::move(bytes), path).data_files; });
}

}  // namespace opcast
