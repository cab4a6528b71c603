// An ONNX file as it is written, before any node is given a meaning. Weights stay in their files.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ir/graph.h"

namespace opcast::onnx {

// How much a file may ask of opcast, besides formats/limits.h. docs/onnx.md lists them.
inline constexpr int kDeepestGraph = 64;            // of subgraphs and calls of functions together
inline constexpr int64_t kMostFields = 30'000'000;  // of protobuf, apart from the weights' elements
inline constexpr int64_t kMostNodes = 2'000'000;    // with each function expanded

struct Weight {
  std::string name;
  Tensor tensor;
  std::string unsupported;  // the name of its element type, if the IR has none like it
};

struct DeclaredSize {
  std::optional<int64_t> value;
  std::string name;
};

struct DeclaredType {
  Type::Kind kind = Type::Kind::Tensor;
  std::optional<DType> dtype;
  std::optional<std::vector<DeclaredSize>> shape;
  std::string unsupported;  // what it is, if the IR has no such type
};

struct Declaration {
  std::string name;
  DeclaredType type;
};

struct FileGraph;

// At most one of `reference`, `value`, `graph`, `type` and `unsupported` is set.
struct FileAttribute {
  std::string name;
  std::string reference;  // to an attribute of the function that holds the node
  std::optional<Attribute> value;
  std::shared_ptr<FileGraph> graph;
  std::shared_ptr<DeclaredType> type;
  std::string unsupported;
};

struct FileNode {
  std::string name, op_type, overload;
  std::string domain;       // empty for ONNX's own
  Strings inputs, outputs;  // an omitted one is empty
  std::vector<FileAttribute> attributes;
};

struct FileGraph {
  std::string name;
  std::vector<FileNode> nodes;  // those that the outputs need, in an order in which they can run
  std::vector<Weight> weights;
  std::vector<Declaration> inputs, outputs, intermediates;
};

using Opsets = std::map<std::string, int64_t>;  // by domain

struct FileFunction {
  FileGraph body;
  Opsets opsets;
  std::vector<FileAttribute> defaults;
};

struct Model {
  FileGraph graph;
  Opsets opsets;
  std::map<std::string, FileFunction> functions;  // by `function_key`
  std::vector<std::pair<std::string, std::string>> metadata;
  Labels labels;
  Strings data_files;
};

std::string function_key(const std::string& domain, const std::string& name,
                         const std::string& overload);
// "the node 'conv1'", or else its op and its first result.
std::string describe(const FileNode& node);

// External data is looked for beside `path`, and is an error if that is empty. Throws FormatError.
Model read_model(StoragePtr bytes, const std::string& path);

// Sorts the nodes of a graph and of its subgraphs, and drops those that no output needs. Throws
// FormatError for a cycle, or for a name that two nodes define.
void order_nodes(FileGraph& graph);

}  // namespace opcast::onnx
