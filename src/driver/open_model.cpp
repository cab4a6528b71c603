#include "driver/compile.h"
#include "read/identify.h"
#include "read/pt2.h"

namespace opcast {

FrontEnd open_model(const std::string& path, const std::string& model) {
  const ModelFile file = identify(path);
  if (file.format == ModelFormat::TorchScript) throw FormatError("TorchScript is not read yet");
  return [lower = exported_front_end(read_pt2(file.archive, model)),
          archive = file.archive](Lowering& lowering) {
    lower(lowering);
    archive.verify_partial_reads();
  };
}

}  // namespace opcast
