#include "driver/compile.h"
#include "read/identify.h"
#include "read/pt2.h"
#include "torchscript/front_end.h"

namespace opcast {

FrontEnd open_model(const std::string& path, const std::string& model) {
  const ModelFile file = identify(path);
  const bool is_script = file.format == ModelFormat::TorchScript;
  if (is_script && !model.empty()) {
    throw UsageError(
        "a TorchScript file holds one model; did you mean --method (method= in Python)?");
  }
  return [lower = is_script ? torchscript_front_end(file.archive)
                            : exported_front_end(read_pt2(file.archive, model)),
          archive = file.archive, is_script](Lowering& lowering) {
    if (!is_script && lowering.options().method != "forward") {
      throw UsageError("a .pt2 file has no methods; did you mean --model (model_name= in Python)?");
    }
    lower(lowering);
    archive.verify_partial_reads();
  };
}

}  // namespace opcast
