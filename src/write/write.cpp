#include "write/write.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "tensor/nibbles.h"
#include "write/encode.h"
#include "write/output_lock.h"
#include "write/pending_file.h"
#include "write/proto.h"
#include "write/stream.h"

namespace opcast {
namespace {

// Protobuf's parsers stop a little short of 2 GiB.
constexpr uint64_t kLargestMessage = (uint64_t{1} << 31) - 1024;

// Where each byte of a file comes from. Tensors are not read until the file is written.
class FileLayout {
 public:
  uint64_t size() const { return size_; }

  void add_bytes(const std::string& bytes) {
    if (literals_.empty() || literals_.back().first + literals_.back().second.size() != size_) {
      literals_.emplace_back(size_, "");
    }
    literals_.back().second += bytes;
    size_ += bytes.size();
  }

  // For long runs of bytes, which must outlive the layout.
  void borrow_bytes(std::string_view bytes) {
    borrowed_.emplace_back(size_, bytes);
    size_ += bytes.size();
  }

  void add_tensor(const Tensor& tensor) {
    tensors_.push_back({size_, as_stored(tensor)});
    size_ += stored_bytes(tensor);
  }

  void add_layout(const FileLayout& other) {
    for (const auto& [offset, bytes] : other.literals_)
      literals_.emplace_back(size_ + offset, bytes);
    for (const auto& [offset, bytes] : other.borrowed_)
      borrowed_.emplace_back(size_ + offset, bytes);
    for (const auto& [offset, tensor] : other.tensors_)
      tensors_.push_back({size_ + offset, tensor});
    size_ += other.size_;
  }

  void align(uint64_t multiple) { size_ = (size_ + multiple - 1) / multiple * multiple; }

  void write(const ByteSink& sink, const Progress& progress) const {
    stream_tensors(tensors_, sink, progress);
    for (const auto& [offset, bytes] : literals_) sink(offset, bytes);
    for (const auto& [offset, bytes] : borrowed_) sink(offset, bytes);
  }

  PendingFile write(PendingFile file, const Progress& progress) const {
    file.reserve(size_);
    write([&](uint64_t offset, std::string_view bytes) { file.write_at(offset, bytes); }, progress);
    return file;
  }

 private:
  std::vector<std::pair<uint64_t, std::string>> literals_;
  std::vector<std::pair<uint64_t, std::string_view>> borrowed_;
  std::vector<PlacedTensor> tensors_;
  uint64_t size_ = 0;
};

bool is_inline(const Tensor& tensor) { return tensor.bytes() < kInlineTensorBytes; }

struct DataFile {
  std::string name;
  FileLayout layout;
  std::vector<uint64_t> offsets;  // one for each initializer
};

DataFile lay_out_data(const EncodedModel& model) {
  DataFile data;
  for (const auto& [name, tensor] : model.initializers) {
    // A runtime can map a large weight into memory if it starts on a page, on any system.
    if (!is_inline(tensor)) data.layout.align(tensor.bytes() >= 1 << 20 ? 1 << 16 : 64);
    data.offsets.push_back(data.layout.size());
    if (!is_inline(tensor)) data.layout.add_tensor(tensor);
  }
  return data;
}

// With no `data`, the weights go inside.
FileLayout lay_out_model(const EncodedModel& model, const DataFile* data) {
  FileLayout graph;
  graph.borrow_bytes(model.graph_before_initializers);
  for (size_t i = 0; i < model.initializers.size(); ++i) {
    const auto& [name, tensor] = model.initializers[i];
    if (is_inline(tensor)) {
      std::string bytes;
      proto::Writer fields(bytes);
      proto::add_tensor(fields, proto::graph::kInitializer, name, tensor);
      graph.add_bytes(bytes);
    } else if (data != nullptr) {
      std::string bytes = proto::tensor_header(name, tensor);
      proto::Writer fields(bytes);
      proto::add_entry(fields, proto::tensor::kExternalData, "location", data->name);
      proto::add_entry(fields, proto::tensor::kExternalData, "offset", cat(data->offsets[i]));
      proto::add_entry(fields, proto::tensor::kExternalData, "length", cat(stored_bytes(tensor)));
      fields.add_bool(proto::tensor::kDataLocation, true);
      graph.add_bytes(proto::field_header(proto::graph::kInitializer, bytes.size()) + bytes);
    } else {
      const std::string bytes =
          proto::tensor_header(name, tensor) + proto::raw_data_header(stored_bytes(tensor));
      const uint64_t length = bytes.size() + stored_bytes(tensor);
      graph.add_bytes(proto::field_header(proto::graph::kInitializer, length) + bytes);
      graph.add_tensor(tensor);
    }
  }
  graph.borrow_bytes(model.graph_after_initializers);

  FileLayout file;
  file.add_bytes(model.before_graph + proto::field_header(proto::model::kGraph, graph.size()));
  file.add_layout(graph);
  file.add_bytes(model.after_graph);
  return file;
}

void check_size(const FileLayout& layout) {
  if (layout.size() <= kLargestMessage) return;
  throw UsageError(cat("the model takes ", layout.size(),
                       " bytes, and one ONNX message holds 2 GiB at most; write it to a path, "
                       "with external data"));
}

WriteResult summarise(const EncodedModel& model, uint64_t file_bytes) {
  WriteResult result{.ir_version = model.ir_version,
                     .nodes = model.nodes,
                     .initializers = model.initializers.size(),
                     .file_bytes = file_bytes};
  for (const auto& [name, tensor] : model.initializers) result.weight_bytes += stored_bytes(tensor);
  return result;
}

WriteResult write_with_data_file(const EncodedModel& model, const WriteOptions& options,
                                 const std::string& path) {
  // Fails now, and not after gigabytes, if the model cannot go there.
  static_cast<void>(PendingFile(path));
  DataFile data = lay_out_data(model);
  PendingFile weights =
      data.layout.write(PendingFile(path + options.data_suffix, path), options.progress);
  std::optional<uint64_t> model_bytes;
  commit_together({&weights}, [&](const Strings& names) {
    data.name = names.front();
    const FileLayout layout = lay_out_model(model, &data);
    check_size(layout);
    if (!model_bytes) model_bytes = layout.size();
    return layout.write(PendingFile(path), {});
  });
  WriteResult result = summarise(model, model_bytes.value_or(0) + data.layout.size());
  result.data_path = weights.path();
  return result;
}

}  // namespace

WriteResult write_model(const Graph& graph, const WriteOptions& options, const std::string& path) {
  const EncodedModel model = encode_model(graph, options);
  const auto is_large = [](const Initializer& weight) { return !is_inline(weight.tensor); };
  if (options.external_data == ExternalData::Always &&
      std::ranges::any_of(model.initializers, is_large)) {
    return write_with_data_file(model, options, behind_links(path));
  }
  const FileLayout layout = lay_out_model(model, nullptr);
  if (options.external_data == ExternalData::Auto && layout.size() > kLargestMessage) {
    return write_with_data_file(model, options, behind_links(path));
  }
  check_size(layout);
  layout.write(PendingFile(behind_links(path)), options.progress).commit();
  return summarise(model, layout.size());
}

std::string serialize_model(const Graph& graph, const WriteOptions& options, WriteResult* result) {
  const EncodedModel model = encode_model(graph, options);
  const FileLayout layout = lay_out_model(model, nullptr);
  check_size(layout);
  std::string file(layout.size(), '\0');
  char* start = file.data();
  const auto copy = [start](uint64_t offset, std::string_view bytes) {
    bytes.copy(start + offset, bytes.size());
  };
  layout.write(copy, options.progress);
  if (result != nullptr) *result = summarise(model, layout.size());
  return file;
}

}  // namespace opcast
