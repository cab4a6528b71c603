// opcast's C++ interface: compiles an ONNX, torch.export.save or torch.jit.save file to ONNX.
// It needs C++17, and neither libtorch nor Python. Threads may convert at the same time.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace opcast {

// As the options of `opcast convert`; see docs/command.md.
struct ConvertOptions {
  std::optional<int> opset;
  std::string target = "onnxruntime";  // a name or a profile file
  std::vector<std::string> inputs;     // specs, such as "x:float32[batch,3,224,224]"
  std::vector<std::string> output_names;
  std::string method = "forward";  // of a TorchScript module
  std::string model;               // of a .pt2 that holds several
  bool int32 = false;
  bool strict = false;
  bool fallthrough = false;
  bool state_io = false;
  bool optimize = true;
  bool external_data = false;  // if false, only a model past 2 GiB gets a data file
  // Asked now and then. Returning true ends the conversion with Status::Interrupted.
  std::function<bool()> should_stop;

  // See docs/precision.md. An empty text asks for nothing.
  std::string precision;  // "float16", "bfloat16" or "float32"
  bool keep_io_types = false;
  std::vector<std::string> keep_precision;  // patterns of module paths
  std::string quantize;  // "int8-weights", "int4-weights", "int8-dynamic" or "int8-static"
  std::optional<int> block_size;
  std::string calibration;  // an .npz file; reading it takes Python with opcast and onnxruntime
};

enum class Status : std::uint8_t {
  Ok,
  Unsupported,  // the model cannot be compiled as asked
  BadArgument,
  BadFile,
  WriteFailed,
  Interrupted,
  OutOfMemory,
  Internal,  // a bug in opcast
};

struct PortInfo {
  std::string name;
  std::string type;  // "float32[batch,10]"
};

struct ConvertResult {
  Status status = Status::Ok;
  std::string message;  // if it failed: where, why and what to do
  int opset = 0;
  std::vector<PortInfo> inputs;
  std::vector<PortInfo> outputs;
  std::vector<std::string> notes;      // the assumptions that the file rests on
  std::optional<double> weight_error;  // relative, in the L2 norm, of the weights that were rounded

  explicit operator bool() const { return status == Status::Ok; }
};

// Failures are results, not exceptions, and leave any earlier output as it was.
[[nodiscard]] ConvertResult convert(const std::string& model_path, const std::string& onnx_path,
                                    const ConvertOptions& options = {});

// Gives the serialised ModelProto, with its weights inside, instead of writing a file.
[[nodiscard]] ConvertResult convert_to_bytes(const std::string& model_path, std::string& onnx_bytes,
                                             const ConvertOptions& options = {});

std::vector<std::string> target_names();
std::string version();

}  // namespace opcast
