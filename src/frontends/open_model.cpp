#include "frontends/open_model.h"

#include "frontends/exported/front_end.h"
#include "frontends/exported/pt2.h"
#include "frontends/identify.h"
#include "frontends/onnx/front_end.h"
#include "frontends/torchscript/front_end.h"

namespace opcast {
namespace {

FrontEnd open_onnx(const std::string& path, const std::string& model) {
  if (!model.empty()) throw UsageError("an ONNX file holds one model, so --model does not apply");
  return [front_end = onnx_front_end(open_file(path), path)](const FrontEndOptions& options,
                                                             Diagnostics& diagnostics) {
    if (options.method != "forward") {
      throw UsageError("an ONNX file has no methods, so --method does not apply");
    }
    return front_end(options, diagnostics);
  };
}

}  // namespace

Strings files_of_model(const std::string& path) {
  Strings files = is_onnx_file(path) ? onnx_data_files(open_file(path), path) : Strings();
  files.insert(files.begin(), path);
  return files;
}

FrontEnd open_model(const std::string& path, const std::string& model) {
  if (is_onnx_file(path)) return open_onnx(path, model);
  const ModelFile file = identify(path);
  const bool is_script = file.format == ModelFormat::TorchScript;
  if (is_script && !model.empty()) {
    throw UsageError(
        "a TorchScript file holds one model; did you mean --method (method= in Python)?");
  }
  return [front_end = is_script ? torchscript_front_end(file.archive)
                                : exported_front_end(read_pt2(file.archive, model)),
          archive = file.archive,
          is_script](const FrontEndOptions& options, Diagnostics& diagnostics) {
    if (!is_script && options.method != "forward") {
      throw UsageError("a .pt2 file has no methods; did you mean --model (model_name= in Python)?");
    }
    std::unique_ptr<Graph> graph = front_end(options, diagnostics);
    archive.verify_partial_reads();
    return graph;
  };
}

}  // namespace opcast
