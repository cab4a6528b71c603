#include "frontends/exported/pt2_graph.h"

#include <array>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>

#include "formats/tensor_checks.h"
#include "frontends/exported/pt2_origin.h"
#include "frontends/exported/pt2_repairs.h"
#include "frontends/exported/pt2_values.h"
#include "support/interrupt.h"

namespace opcast {
namespace {

using Kind = ExportedArgument::Kind;

std::string op_name(std::string_view target) {
  const std::string_view last = target.substr(target.rfind('.') + 1);
  if (target.find("higher_order") != std::string_view::npos || target == "cond.cond") {
    return cat("higher_order::", last);
  }
  constexpr std::string_view kOps = "torch.ops.";
  if (!target.starts_with(kOps)) return cat("python::", last);
  std::string name(target.substr(kOps.size()));
  if (last == "default") name.resize(name.rfind('.') == std::string::npos ? 0 : name.rfind('.'));
  if (const size_t dot = name.find('.'); dot != std::string::npos) name.replace(dot, 1, "::");
  return name;
}

ExportedArgument enumerated(Json code, std::span<const char* const> names) {
  if (code.integer() < 1 || code.integer() > std::ssize(names)) {
    throw FormatError(cat("the archive has the unknown ", code.key(), " ", code.integer()));
  }
  return {.kind = Kind::String, .text = names[static_cast<size_t>(code.integer() - 1)]};
}

// The tag of a list's items, or empty for what is not a list.
std::string_view item_tag(std::string_view tag) {
  if (tag == "as_nested_tensors") return "as_tensors";
  if (tag == "as_int_lists") return "as_ints";
  if (tag == "as_float_lists") return "as_floats";
  return tag.ends_with('s') ? tag.substr(0, tag.size() - 1) : std::string_view();
}

ExportedArgument literal(std::string_view tag, Json value) {
  static constexpr std::array kMemoryFormats = {"contiguous_format", "channels_last",
                                                "channels_last_3d", "preserve_format"};
  static constexpr std::array kLayouts = {"sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr",
                                          "sparse_bsc", "_mkldnn",    "strided"};
  if (tag == "as_none") return {};
  if (tag == "as_int") return {.kind = Kind::Int, .integer = value.integer()};
  if (tag == "as_float") return {.kind = Kind::Float, .real = value.real()};
  if (tag == "as_bool") return {.kind = Kind::Bool, .integer = value.boolean() ? 1 : 0};
  if (tag == "as_string") return {.kind = Kind::String, .text = value.string()};
  if (tag == "as_scalar_type") return {.kind = Kind::DType, .dtype = pt2_dtype(value)};
  if (tag == "as_memory_format") return enumerated(value, kMemoryFormats);
  if (tag == "as_layout") return enumerated(value, kLayouts);
  if (tag == "as_device") return {.kind = Kind::String, .text = value["type"].string()};
  if (tag == "as_operator") return {.kind = Kind::String, .text = op_name(value.view())};
  if (tag == "as_complex") {
    return {.kind = Kind::Complex, .real = value["real"].real(), .imaginary = value["imag"].real()};
  }
  if (tag == "as_custom_obj") {
    refuse_program("the program uses a TorchBind object, which ONNX cannot express");
  }
  throw FormatError(cat("the archive has an argument of the unknown kind '", printable(tag),
                        "'; it may need a newer opcast"));
}

bool is_symbolic(std::string_view tag) {
  return tag == "as_sym_int" || tag == "as_sym_float" || tag == "as_sym_bool";
}

// Reads one graph. A nested graph has its own names, and so its own reader.
class GraphReader {
 public:
  GraphReader(Json graph, Pt2Sizes& sizes) : graph_(graph), sizes_(sizes) {
    const std::vector<Json> tensors = graph.find("tensor_values").members();
    tensors_.reserve(tensors.size());
    for (const Json meta : tensors) {
      // Torch 2.1 wraps it.
      tensors_.emplace(meta.key(), meta.find("meta") ? meta["meta"] : meta);
    }
    for (const Json size : graph.find("sym_int_values").members()) ints_.emplace(size.key(), size);
  }

  void learn_examples() {
    for (const Json input : graph_["inputs"].items()) {
      const Json value = input.alternative();
      if (value.key() == "as_tensor") {
        for (const Json size : described(tensors_, value["name"].view())["sizes"].items()) {
          sizes_.learn_example(size);
        }
      } else if (value.key() == "as_sym_int" && value.alternative().key() == "as_name") {
        sizes_.learn_example(described(ints_, value.alternative().view()));
      }
    }
  }

  ExportedGraph read() {
    ExportedGraph graph;
    for (const Json input : graph_["inputs"].items()) graph.inputs.push_back(result(input));
    const std::vector<Json> nodes = graph_["nodes"].items();
    graph.calls.reserve(nodes.size());
    for (const Json node : nodes) graph.calls.push_back(call(node));
    for (const Json output : graph_["outputs"].items()) graph.outputs.push_back(argument(output));
    drop_phantom_lstm_axes(graph);
    return graph;
  }

 private:
  using Descriptions = std::unordered_map<std::string_view, Json>;

  static Json described(const Descriptions& descriptions, std::string_view name) {
    const auto found = descriptions.find(name);
    if (found == descriptions.end()) {
      throw FormatError(cat("the archive does not give the type of '", printable(name), "'"));
    }
    return found->second;
  }

  ExportedArgument argument(Json tagged) {
    const Json value = tagged.alternative();
    return argument(value.key(), value);
  }

  ExportedArgument argument(std::string_view tag, Json value) {
    if (tag == "as_tensor") {
      // Before torch 2.4, an optional tensor is a bare name.
      return {.kind = Kind::Name, .text = (value.is_string() ? value : value["name"]).string()};
    }
    if (tag == "as_name") return {.kind = Kind::Name, .text = value.string()};
    if (tag == "as_optional_tensor" || is_symbolic(tag)) return argument(value);
    if (tag == "as_graph") {
      return {.kind = Kind::Graph,
              .graph = std::make_shared<ExportedGraph>(GraphReader(value["graph"], sizes_).read())};
    }
    ExportedArgument list{.kind = Kind::List};
    if (tag == "as_string_to_argument") {
      for (const Json member : value.members()) {
        const ExportedArgument key{.kind = Kind::String, .text = std::string(member.key())};
        list.items.push_back({.kind = Kind::List, .items = {key, argument(member)}});
      }
      return list;
    }
    if (item_tag(tag).empty()) return literal(tag, value);
    for (const Json item : value.items()) list.items.push_back(argument(item_tag(tag), item));
    return list;
  }

  ExportedValue tensor(std::string_view name) {
    const Json meta = described(tensors_, name);
    ExportedValue value{.kind = ExportedValue::Kind::Tensor,
                        .name = std::string(name),
                        .type = {.dtype = pt2_dtype(meta["dtype"])}};
    Ints known;
    for (const Json size : meta["sizes"].items()) {
      const Dim& dim = value.type.shape.emplace_back(sizes_.translate(size));
      known.push_back(dim.is_static() ? dim.value() : 1);
    }
    check_shape(known);
    for (const Json stride : meta.find("strides").items()) {
      if (const auto example = example_value(stride)) value.example_strides.push_back(*example);
    }
    if (value.example_strides.size() != known.size()) value.example_strides.clear();
    return value;
  }

  ExportedValue number(std::string_view tag, Json value) {
    if (value.key() != "as_name") return {};
    ExportedValue number{.name = value.string()};
    if (tag == "as_sym_int") {
      number.kind = ExportedValue::Kind::Int;
      number.type = {DType::I64, {sizes_.translate(described(ints_, value.view()))}};
    } else {
      const bool is_bool = tag == "as_sym_bool";
      number.kind = is_bool ? ExportedValue::Kind::Bool : ExportedValue::Kind::Float;
      number.type.dtype = is_bool ? DType::Bool : DType::F64;
    }
    return number;
  }

  ExportedValue result(Json tagged) {
    const Json value = tagged.alternative();
    return result(value.key(), value);
  }

  // A literal has no name for later nodes to use, so it is None.
  ExportedValue result(std::string_view tag, Json value) {
    if (tag == "as_tensor") return tensor(argument(tag, value).text);
    if (tag == "as_optional_tensor") return result(value);
    if (is_symbolic(tag)) return number(tag, value.alternative());
    if (item_tag(tag).empty()) return {};
    ExportedValue list{.kind = ExportedValue::Kind::List};
    for (const Json item : value.items()) list.items.push_back(result(item_tag(tag), item));
    return list;
  }

  ExportedCall call(Json node) {
    poll_interrupt();
    ExportedCall call{.op = op_name(node["target"].view()),
                      .origin = pt2_origin(node.find("metadata"))};
    const bool is_python = call.op.starts_with("python::");
    const std::vector<Json> inputs = node["inputs"].items();
    call.arguments.reserve(inputs.size());
    for (const Json input : inputs) {
      call.arguments.emplace_back(is_python ? "" : input["name"].view(), argument(input["arg"]));
    }
    for (const Json output : node["outputs"].items()) call.results.push_back(result(output));

    // Torch 2.1 leaves this overload out.
    if (call.op == "aten::sym_size" && call.arguments.size() == 2) call.op += ".int";
    // Up to torch 2.6, a body's results can be one list.
    if (call.op.starts_with("higher_order::") && call.results.size() == 1 &&
        call.results[0].kind == ExportedValue::Kind::List) {
      call.results = std::vector(call.results[0].items);
    }
    if (const Json name = node.find("name")) {
      call.origin.name = name.view();
    } else if (!call.results.empty()) {
      call.origin.name = call.results[0].name;
    }
    return call;
  }

  Json graph_;
  Pt2Sizes& sizes_;
  Descriptions tensors_;
  Descriptions ints_;
};

}  // namespace

ExportedGraph read_pt2_graph(Json graph, Json range_constraints) {
  Pt2Sizes sizes(range_constraints);
  GraphReader reader(graph, sizes);
  reader.learn_examples();
  return reader.read();
}

ExportedArgument read_pt2_literal(Json argument) {
  const Json value = argument.alternative();
  return literal(value.key(), value);
}

}  // namespace opcast
