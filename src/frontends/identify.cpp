#include "frontends/identify.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "formats/byte_reader.h"
#include "formats/pickle.h"
#include "frontends/exported/pt2.h"
#include "support/error.h"

namespace opcast {
namespace {

using namespace std::string_view_literals;

constexpr uint64_t kHeadBytes = 512;
constexpr size_t kTarMark = 257;
constexpr std::string_view kSaveIt =
    "In Python, build the model and load its weights; then call opcast.export(model, args, "
    "\"model.onnx\"), or torch.export.save(torch.export.export(model, args), \"model.pt2\")";
constexpr std::string_view kExpected =
    "opcast reads ONNX files, and those of torch.export.save and torch.jit.save";

bool has_at(std::string_view head, size_t offset, std::string_view mark) {
  return head.size() >= offset && head.substr(offset).starts_with(mark);
}

bool is_safetensors(std::string_view head) { return has_at(head, 4, "\0\0\0\0{"sv); }

// A ModelProto starts with its small ir_version, then a producer, domain, version, doc or graph.
bool is_onnx(std::string_view head) {
  return head.size() > 2 && head[0] == '\x08' && head[1] > 0 && head[1] < 64 &&
         "\x12\x1a\x22\x28\x32\x3a\x42"sv.find(head[2]) != std::string_view::npos;
}

bool is_web_page(std::string_view head) {
  const size_t start = head.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  return start != std::string_view::npos && head[start] == '<';
}

// These complete "FILE is ...".
std::string describe_other_file(std::string_view head) {
  if (head.empty()) return "empty. Save, copy or download it again";
  if (head.starts_with("version https://git-lfs")) {
    return "a Git LFS pointer: the real file was never fetched. Run `git lfs pull`";
  }
  if (is_safetensors(head)) return cat("a safetensors file: weights with no graph. ", kSaveIt);
  if (head.starts_with("\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19")) {
    return cat("a legacy torch.save file, as written before torch 1.6: it has no graph. ", kSaveIt);
  }
  if (has_at(head, 4, "PTMF")) {
    return "a lite-interpreter flatbuffer, which keeps no TorchScript code. Save the original "
           "module with torch.jit.save";
  }
  if (head.starts_with("GGUF")) return cat("a GGUF file: weights with no graph. ", kSaveIt);
  if (has_at(head, 4, "TFL3")) return cat("a TensorFlow Lite model. ", kExpected);
  if (has_at(head, 4, "ET1")) return cat("an ExecuTorch program. ", kExpected);
  if (head.starts_with("\x1f\x8b") || has_at(head, 1, "7zXZ") || head.starts_with("BZh")) {
    return "compressed with gzip, xz or bzip2. Unpack it first";
  }
  if (head.find_first_not_of('\0') == std::string_view::npos) {
    return "blank at its start, as when a download has not finished. Copy or download it again";
  }
  if (has_at(head, kTarMark, "ustar")) return "a tar file. Unpack it first";
  if (head.starts_with("{")) return cat("JSON, such as a model's configuration. ", kSaveIt);
  if (has_at(head, 4, "ORTM"))
    return "in onnxruntime's own format. Give the ONNX file that it was made from";
  if (head.starts_with("\x80")) return cat("a Python pickle: it has no graph. ", kSaveIt);
  if (is_web_page(head)) {
    return "a web page, probably from a download that failed. Download the file itself";
  }
  return cat("not a PyTorch archive or an ONNX model. ", kExpected);
}

std::string describe_torch_save(const Archive& archive) {
  // The start is enough, and a pickle of arbitrary objects need not parse.
  const StoragePtr pickle = archive.record("data.pkl");
  const std::string head = read_bytes(*pickle, 0, std::min(pickle->size(), kHeadBytes));
  constexpr size_t kAfterProtocol = 2;
  bool is_object = has_at(head, kAfterProtocol, "c") &&
                   !has_at(head, kAfterProtocol, "ccollections\n") &&
                   !has_at(head, kAfterProtocol, "ctorch._utils\n");
  try {
    is_object = read_pickle(archive, "data.pkl", "")->kind == Pickled::Kind::Object;
  } catch (const FormatError&) {  // NOLINT(bugprone-empty-catch): the guess above stands
  }
  if (is_object) {
    return "a pickled nn.Module from torch.save, which needs its Python source. If you trust it, "
           "load it with torch.load(path, weights_only=False) and pass it to opcast.export";
  }
  return cat("a state_dict or checkpoint from torch.save: weights with no graph. ", kSaveIt);
}

std::string describe_other_archive(const Archive& archive) {
  if (!archive.names("data/aotinductor/").empty()) {
    return "an AOTInductor package: machine code with no graph. Save the exported program with "
           "torch.export.save instead";
  }
  if (archive.contains(".data/extern_modules")) {
    return "a torch.package archive, which holds Python code. If you trust it, load the model with "
           "torch.package.PackageImporter and pass it to opcast.export";
  }
  if (archive.contains("model.json")) {
    return "TorchScript of torch 1.1 or earlier. Load it in a torch that still can, such as 1.6, "
           "and save it again with torch.jit.save";
  }
  if (archive.contains("bytecode.pkl")) {
    return "a lite-interpreter file without its TorchScript code. Save the original module with "
           "torch.jit.save";
  }
  if (archive.contains("archive_format")) {
    return "a .pt2 archive that holds no exported program. Save one with torch.export.save";
  }
  if (archive.contains("data.pkl")) return describe_torch_save(archive);
  for (const std::string& name : archive.names()) {
    if (name.ends_with(".pt2") || name.ends_with(".pt") || name.ends_with(".pth") ||
        name.ends_with(".onnx")) {
      return cat("a zip file that holds '", printable(name), "'. Unzip it, and give that file");
    }
    if (name.ends_with(".npy")) return cat("a NumPy .npz file: arrays with no graph. ", kExpected);
  }
  return cat("a zip file with no model in it. ", kExpected);
}

Archive open_archive(StoragePtr bytes, const std::string& label) {
  try {
    return Archive(std::move(bytes));
  } catch (const FormatError& error) {
    throw FormatError(cat(label, ": ", error.what()));
  }
}

}  // namespace

bool is_onnx_file(const std::string& path) {
  const StoragePtr bytes = open_file(path);
  const std::string head = read_bytes(*bytes, 0, std::min(bytes->size(), kHeadBytes));
  return is_onnx(head) && !is_safetensors(head);
}

ModelFile identify(const std::string& path) { return identify(open_file(path), path); }

ModelFile identify(StoragePtr bytes, const std::string& label) {
  const std::string shown = printable(label);
  const std::string head = read_bytes(*bytes, 0, std::min(bytes->size(), kHeadBytes));
  if (!head.starts_with("PK") || is_safetensors(head)) {
    throw FormatError(cat(shown, " is ", describe_other_file(head)));
  }
  Archive archive = open_archive(std::move(bytes), shown);
  if (!pt2_model_names(archive).empty()) return {ModelFormat::Pt2, std::move(archive)};
  if (archive.contains("data.pkl") && !archive.names("code/").empty()) {
    return {ModelFormat::TorchScript, std::move(archive)};
  }
  throw FormatError(cat(shown, " is ", describe_other_archive(archive)));
}

}  // namespace opcast
