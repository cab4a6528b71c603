#include "driver/compile.h"
#include "read/identify.h"
#include "read/pt2.h"
#include "torchscript/front_end.h"

namespace opcast {

FrontEnd open_model(const std::string& path, const std::string& model) {
  const ModelFile file = identify(path);
  return [lower = file.format == ModelFormat::TorchScript
                      ? torchscript_front_end(file.archive)
                      : exported_front_end(read_pt2(file.archive, model)),
          archive = file.archive](Lowering& lowering) {
    lower(lowering);
    archive.verify_partial_reads();
  };
}

}  // namespace opcast
