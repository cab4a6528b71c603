// Writes a graph, whose nodes are spelled for the opset already, as an ONNX model.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "ir/graph.h"

namespace opcast {

// Auto uses a data file only for a model past protobuf's limit of 2 GiB.
enum class ExternalData : uint8_t { Auto, Always, Never };

struct WriteOptions {
  int opset = 18;
  int highest_ir_version = 0;                    // 0 for no limit
  std::map<std::string, int64_t> custom_opsets;  // by domain; one that is not listed gets 1
  ExternalData external_data = ExternalData::Auto;
  std::string data_suffix = ".data";
  // If false, each named Constant is an input of the model, and its data is left out.
  bool export_params = true;
  // If true, each named Constant is an input too, with its data as the default.
  bool keep_initializers_as_inputs = false;
  // If true, a weight that is the transpose of another is a Transpose node, and is stored once.
  bool share_transposed_weights = true;
  // Fields of a ModelProto, already encoded, to put at the end; and the IR version that they need.
  std::string extra_model_bytes;
  int min_ir_version = 0;
  // Counts bytes of weights. Called on the caller's thread; it may throw to stop the write.
  std::function<void(uint64_t done, uint64_t total)> progress;
};

struct WriteResult {
  int ir_version = 0;
  uint64_t nodes = 0;  // those of subgraphs too
  uint64_t initializers = 0;
  uint64_t weight_bytes = 0;
  uint64_t file_bytes = 0;  // of the model and its data file together
  std::string data_path;    // empty if there is no data file
};

// The output appears whole or not at all, and only if the weights' checksums hold. The data file is
// `path` + `data_suffix`. A symbolic link is followed first, so both go where it points.
// Each node's doc_string holds its origin as a JSON object, with those of the
// keys "call", "op", "name", "module", "file" and "line" that are known.
WriteResult write_model(const Graph& graph, const WriteOptions& options, const std::string& path);

// The same bytes in memory, with all weights inside. Throws UsageError past 2 GiB.
std::string serialize_model(const Graph& graph, const WriteOptions& options,
                            WriteResult* result = nullptr);

}  // namespace opcast
