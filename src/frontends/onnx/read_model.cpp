// ModelProto and the messages inside it, by the field numbers of onnx.proto.
#include <algorithm>

#include "formats/tensor_checks.h"
#include "frontends/onnx/model.h"
#include "frontends/onnx/read_tensor.h"

namespace opcast::onnx {
namespace {

std::string domain_named(std::string text) { return text == "ai.onnx" ? "" : std::move(text); }

void read_opset(Message message, Opsets& opsets) {
  std::string domain;
  int64_t version = 0;
  while (message.next()) {
    if (message.field() == 1) domain = domain_named(message.text());
    if (message.field() == 2) version = message.integer();
  }
  opsets[domain] = std::max(opsets[domain], version);
}

std::pair<std::string, std::string> read_entry(Message message) {
  std::pair<std::string, std::string> entry;
  while (message.next()) {
    if (message.field() == 1) entry.first = message.text();
    if (message.field() == 2) entry.second = message.text();
  }
  return entry;
}

std::vector<DeclaredSize> read_shape(Message message) {
  std::vector<DeclaredSize> shape;
  while (message.next()) {
    if (message.field() != 1) continue;
    DeclaredSize& size = shape.emplace_back();
    check_rank(shape.size());
    for (Message dim = message.message(); dim.next();) {
      // Some exporters write -1 for a size that they do not know.
      if (dim.field() == 1 && dim.integer() >= 0) size.value = dim.integer();
      if (dim.field() == 2) size.name = dim.text();
    }
  }
  Ints sizes;
  for (const DeclaredSize& size : shape) sizes.push_back(size.value.value_or(1));
  check_shape(sizes);
  return shape;
}

void read_tensor_type(Message message, DeclaredType& type) {
  while (message.next()) {
    if (message.field() == 2) type.shape = read_shape(message.message());
    if (message.field() != 1 || message.integer() == 0) continue;
    type.dtype = element_type(message.integer());
    if (!type.dtype) type.unsupported = element_type_name(message.integer());
  }
}

void read_type(Message message, DeclaredType& type) {
  constexpr uint64_t kTensor = 1, kSequence = 4, kMap = 5, kSparse = 8, kOptional = 9;
  while (message.next()) {
    const uint64_t field = message.field();
    if (field == kTensor) read_tensor_type(message.message(), type);
    if (field == kMap) type.unsupported = "map";
    if (field == kSparse) type.unsupported = "sparse tensor";
    if (field != kSequence && field != kOptional) continue;
    if (type.kind != Type::Kind::Tensor) {
      type.unsupported = "sequence or optional within another";
      continue;
    }
    type.kind = field == kSequence ? Type::Kind::Sequence : Type::Kind::Optional;
    for (Message holder = message.message(); holder.next();) {
      if (holder.field() == 1) read_type(holder.message(), type);
    }
  }
}

Declaration read_declaration(Message message) {
  Declaration declaration;
  while (message.next()) {
    if (message.field() == 1) declaration.name = message.text();
    if (message.field() == 2) read_type(message.message(), declaration.type);
  }
  return declaration;
}

// The value of an attribute that is a number, a text or a list of those.
struct PlainValue {
  enum Kind : uint8_t { kFloat = 1, kInt = 2, kString = 3, kFloats = 6, kInts = 7, kStrings = 8 };

  int64_t kind = 0;  // AttributeProto.type, which is one less than the number of its field
  double real = 0;
  int64_t integer = 0;
  std::string text;
  Floats reals;
  Ints integers;
  Strings texts;

  void take(const Message& message) {
    constexpr uint64_t kTypeField = 20;
    if (message.field() == kTypeField) kind = message.integer();
    const uint64_t held = message.field() - 1;
    if (held == kFloat) real = message.real();
    if (held == kInt) integer = message.integer();
    if (held == kString) text = message.text();
    if (held == kFloats) message.append_to(reals);
    if (held == kInts) message.append_to(integers);
    if (held == kStrings) texts.push_back(message.text());
    if (kind == 0 && held <= kStrings) kind = static_cast<int64_t>(held);
  }

  std::optional<Attribute> value() && {
    switch (kind) {
      case kFloat:
        return real;
      case kInt:
        return integer;
      case kString:
        return std::move(text);
      case kFloats:
        return std::move(reals);
      case kInts:
        return std::move(integers);
      case kStrings:
        return std::move(texts);
      default:
        return std::nullopt;
    }
  }
};

class Reader {
 public:
  explicit Reader(const std::string& path) : files_(path) {}

  Model read(Message message) && {
    Model model;
    bool has_graph = false;
    while (message.next()) {
      if (message.field() == 4) model.labels.domain = message.text();
      if (message.field() == 5) model.labels.version = message.integer();
      if (message.field() == 6) model.labels.description = message.text();
      if (message.field() == 7) read_graph(message.message(), model.graph);
      if (message.field() == 8) read_opset(message.message(), model.opsets);
      if (message.field() == 14) model.metadata.push_back(read_entry(message.message()));
      if (message.field() == 25) read_function(message.message(), model);
      has_graph = has_graph || message.field() == 7;
    }
    if (!has_graph || model.opsets.empty()) {
      throw FormatError(cat("it has no ", has_graph ? "opset" : "graph",
                            ", so it is truncated or damaged. Copy or download it again"));
    }
    order_nodes(model.graph);
    model.labels.name = model.graph.name;
    model.data_files = files_.paths();
    return model;
  }

 private:
  void read_graph(Message message, FileGraph& graph) {
    if (++depth_ > kDeepestGraph) {
      throw FormatError(cat("its graphs are nested past the limit of ", kDeepestGraph, " levels"));
    }
    while (message.next()) {
      const uint64_t field = message.field();
      if (field == 1) graph.nodes.push_back(read_node(message.message()));
      if (field == 2) graph.name = message.text();
      if (field == 5) graph.weights.push_back(read_tensor(message.message(), files_));
      if (field == 11) graph.inputs.push_back(read_declaration(message.message()));
      if (field == 12) graph.outputs.push_back(read_declaration(message.message()));
      if (field == 13) graph.intermediates.push_back(read_declaration(message.message()));
      if (field == 15) graph.weights.push_back(read_sparse(message.message()));
    }
    --depth_;
  }

  FileNode read_node(Message message) {
    if (++nodes_ > kMostNodes)
      throw FormatError(cat("it is past the limit of ", kMostNodes, " nodes"));
    FileNode node;
    while (message.next()) {
      const uint64_t field = message.field();
      if (field == 1) node.inputs.push_back(message.text());
      if (field == 2) node.outputs.push_back(message.text());
      if (field == 3) node.name = message.text();
      if (field == 4) node.op_type = message.text();
      if (field == 5) node.attributes.push_back(read_attribute(message.message()));
      if (field == 7) node.domain = domain_named(message.text());
      if (field == 8) node.overload = message.text();
    }
    return node;
  }

  FileAttribute read_attribute(Message message) {
    FileAttribute attribute;
    PlainValue plain;
    std::optional<Weight> tensor;
    while (message.next()) {
      const uint64_t field = message.field();
      plain.take(message);
      if (field == 1) attribute.name = message.text();
      if (field == 5) tensor = read_tensor(message.message(), files_);
      if (field == 6) read_graph(message.message(), *(attribute.graph = make<FileGraph>()));
      if (field == 14) read_type(message.message(), *(attribute.type = make<DeclaredType>()));
      if (field == 21) attribute.reference = message.text();
      if (field == 22) tensor = read_sparse(message.message());
    }
    if (attribute.name.empty()) throw FormatError("an attribute has no name");
    if (attribute.graph || attribute.type || !attribute.reference.empty()) return attribute;
    if (!tensor) {
      attribute.value = std::move(plain).value();
      if (!attribute.value) attribute.unsupported = "list of tensors, graphs or types";
    } else if (tensor->unsupported.empty()) {
      attribute.value = tensor->tensor;
    } else {
      attribute.unsupported = tensor->unsupported;
    }
    return attribute;
  }

  void read_function(Message message, Model& model) {
    FileFunction function;
    FileGraph& body = function.body;
    std::string domain;
    std::string overload;
    while (message.next()) {
      const uint64_t field = message.field();
      if (field == 1) body.name = message.text();
      if (field == 4) body.inputs.push_back({message.text()});
      if (field == 5) body.outputs.push_back({message.text()});
      if (field == 7) body.nodes.push_back(read_node(message.message()));
      if (field == 9) read_opset(message.message(), function.opsets);
      if (field == 10) domain = domain_named(message.text());
      if (field == 11) function.defaults.push_back(read_attribute(message.message()));
      if (field == 12) body.intermediates.push_back(read_declaration(message.message()));
      if (field == 13) overload = message.text();
    }
    order_nodes(body);
    for (const FileAttribute& attribute : function.defaults) {
      if (attribute.graph) order_nodes(*attribute.graph);
    }
    const std::string key = function_key(domain, body.name, overload);
    model.functions[key] = std::move(function);
  }

  Weight read_sparse(Message message) { return read_sparse_tensor(message, files_, dense_bytes_); }

  template <typename T>
  static std::shared_ptr<T> make() {
    return std::make_shared<T>();
  }

  DataFiles files_;
  int depth_ = 0;
  int64_t nodes_ = 0;
  uint64_t dense_bytes_ = 0;
};

}  // namespace

std::string function_key(const std::string& domain, const std::string& name,
                         const std::string& overload) {
  return cat(domain, "::", name, ":", overload);
}

std::string describe(const FileNode& node) {
  if (!node.name.empty() || node.outputs.empty()) return cat("the node '", node.name, "'");
  return cat("the ", node.op_type, " node that gives '", node.outputs.front(), "'");
}

Model read_model(StoragePtr bytes, const std::string& path) {
  WireFile file(std::move(bytes));
  return Reader(path).read(Message(file));
}

}  // namespace opcast::onnx
