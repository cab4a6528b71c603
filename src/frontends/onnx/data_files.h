// The files beside a model that hold its external data.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "tensor/tensor.h"

namespace opcast::onnx {

class DataFiles {
 public:
  // With an empty path there are none.
  explicit DataFiles(std::string model_path) : model_path_(std::move(model_path)) {}

  // Equal ranges give one storage, so tied weights stay tied. Throws FormatError if the file is
  // missing or too short, or if it lies outside the model's folder once links are followed.
  StoragePtr range(const std::string& location, uint64_t offset, uint64_t size);
  const std::vector<std::string>& paths() const { return paths_; }

 private:
  std::filesystem::path resolve(const std::string& location) const;
  StoragePtr open(const std::string& location);

  std::string model_path_;
  std::vector<std::string> paths_;
  std::map<std::string, StoragePtr> files_;
  std::map<std::tuple<std::string, uint64_t, uint64_t>, StoragePtr> ranges_;
};

}  // namespace opcast::onnx
