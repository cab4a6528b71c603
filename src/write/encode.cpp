#include "write/encode.h"

#include <algorithm>
#include <array>
#include <map>
#include <unordered_map>
#include <utility>

#include "support/interrupt.h"
#include "support/json_text.h"
#include "support/source_name.h"
#include "tensor/elements.h"
#include "version.h"
#include "write/names.h"
#include "write/proto.h"
#include "write/stored_weights.h"

namespace opcast {
namespace {

using proto::Writer;

// The IR version that an opset came out with. Before 4, every initializer had to be an input.
int ir_version_of_opset(int opset) {
  constexpr std::array kFirstOpsets = {10, 11, 12, 15, 19, 21, 23, 24, 25, 28};
  return 4 + static_cast<int>(std::ranges::upper_bound(kFirstOpsets, opset) - kFirstOpsets.begin());
}

int ir_version_of_type(const Type& type) {
  if (is_4bit(type.dtype)) return type.dtype == DType::F4E2M1 ? 11 : 10;
  if (is_float8(type.dtype)) return 9;
  if (type.kind == Type::Kind::Optional) return 8;
  return type.kind == Type::Kind::Sequence ? 6 : 4;
}

std::string describe(const Origin& origin) {
  JsonFields fields;
  if (origin.call >= 0) fields.emplace_back("call", origin.call);
  if (!origin.op.empty()) fields.emplace_back("op", origin.op);
  if (!origin.name.empty()) fields.emplace_back("name", origin.name);
  if (!origin.module.empty()) fields.emplace_back("module", origin.module);
  if (!origin.file.empty()) fields.emplace_back("file", source_name(origin.file));
  if (origin.line > 0) fields.emplace_back("line", origin.line);
  return fields.empty() ? std::string() : json_object(fields).text();
}

// The fields of one GraphProto, each encoded as it is met.
struct GraphFields {
  std::string nodes, initializers, inputs, outputs, value_infos;
};

class Encoder {
 public:
  Encoder(const Graph& graph, const WriteOptions& options)
      : graph_(graph),
        options_(options),
        names_(graph.value_count()),
        value_names_(graph.value_count()),
        node_names_(graph.value_count()) {}

  EncodedModel encode() {
    GraphFields fields;
    name_interface();
    add_parameters(graph_.body, fields);
    add_initializers(fields);
    add_nodes_and_results(graph_.body, graph_.output_names, fields);

    model_.graph_before_initializers = std::move(fields.nodes);
    const std::string& name = graph_.labels.name;
    Writer(model_.graph_before_initializers)
        .add_string(proto::graph::kName, name.empty() ? "main_graph" : name);
    model_.graph_after_initializers = fields.inputs + fields.outputs + fields.value_infos;
    add_model_fields();
    return std::move(model_);
  }

 private:
  std::string& name_of(Value value) { return names_[value->id]; }

  // The user chose these names, so they come first and are never changed.
  void name_interface() {
    const Region& body = graph_.body;
    check_invariant(graph_.output_names.size() == body.results.size(), "an output has no name");
    const auto claim = [&](const std::string& name) {
      if (name.empty()) throw UsageError("an input or output has an empty name");
      if (value_names_.claim(name)) return;
      throw UsageError(cat("two of the model's inputs and outputs are named '", printable(name),
                           "'; give each a name of its own"));
    };
    for (const Value input : body.parameters) {
      if (!input->name.empty()) claim(name_of(input) = input->name);
    }
    for (size_t i = 0; i < body.results.size(); ++i) {
      if (name_of(body.results[i]) != graph_.output_names[i]) claim(graph_.output_names[i]);
    }
  }

  void add_parameters(const Region& region, GraphFields& fields) {
    for (const Value parameter : region.parameters) {
      if (name_of(parameter).empty()) name_of(parameter) = value_names_.make("input");
      declare(fields.inputs, proto::graph::kInput, name_of(parameter), parameter.type());
    }
  }

  // A subgraph keeps its small constants. All others are the main graph's, so that they can stream.
  Values main_constants() const {
    Values constants;
    const auto add_if_weight = [&](const Node& node) {
      if (node.op != Op::Constant) return;
      const Value value = node.output();
      if (!value->name.empty() || value.constant()->bytes() >= kInlineTensorBytes) {
        constants.push_back(value);
      }
    };
    for (const Node* node : graph_.body.nodes) {
      if (node->op == Op::Constant) constants.push_back(node->output());
      for (const Region& region : node->regions) for_each_node(region, add_if_weight);
    }
    return constants;
  }

  void add_initializers(GraphFields& fields) {
    const bool weights_are_inputs = options_.keep_initializers_as_inputs || !options_.export_params;
    const bool share_transposes = options_.share_transposed_weights && !weights_are_inputs;
    const Values constants = main_constants();
    StoredWeights stored;
    const auto store = [&](Value value) {
      const Tensor& tensor = *value.constant();
      const bool is_input = weights_are_inputs && !value->name.empty();
      if (const std::string* same = is_input ? nullptr : stored.find(tensor)) {
        name_of(value) = *same;
        return;
      }
      const std::string& name = name_of(value) = constant_name(value);
      if (is_input) {
        declare(fields.inputs, proto::graph::kInput, name, value.type());
      } else {
        stored.add(tensor, name);
      }
      if (!is_input || options_.export_params) model_.initializers.push_back({name, tensor});
    };

    Values transposes;
    for (const Value value : constants) {
      if (share_transposes && is_transposed_weight(*value.constant())) {
        transposes.push_back(value);
      } else {
        store(value);
      }
    }
    for (const Value value : transposes) {
      const std::string* original = stored.find_recipe(value.constant()->permuted({1, 0}));
      if (original == nullptr) {
        store(value);
        continue;
      }
      name_of(value) = value_names_.make(*original + ".T");
      add_glue(fields, "Transpose", {*original}, name_of(value), {{"perm", Ints{1, 0}}});
      declare(fields.value_infos, proto::graph::kValueInfo, name_of(value), value.type());
    }
  }

  static bool is_transposed_weight(const Tensor& tensor) {
    return tensor.rank() == 2 && !tensor.elements().is_computed() &&
           tensor.permuted({1, 0}).elements().steps() < tensor.elements().steps();
  }

  std::string constant_name(Value value) {
    return value_names_.make(value->name.empty() ? "constant" : value->name);
  }

  void add_nodes_and_results(const Region& region, const Strings& result_names,
                             GraphFields& fields) {
    std::unordered_map<const ValueInfo*, const std::string*> wanted;
    for (size_t i = 0; i < result_names.size(); ++i) {
      wanted.emplace(region.results[i].get(), &result_names[i]);
    }
    for (const Node* node : region.nodes) {
      poll_interrupt();
      if (node->op != Op::Constant) {
        add_node(*node, wanted, fields);
      } else if (const Value value = node->output(); name_of(value).empty()) {
        name_of(value) = constant_name(value);
        Writer graph(fields.initializers);
        proto::add_tensor(graph, proto::graph::kInitializer, name_of(value), *value.constant());
      }
    }
    for (size_t i = 0; i < result_names.size(); ++i) {
      const Value result = region.results[i];
      if (name_of(result) != result_names[i]) add_copy(result, result_names[i], fields);
      declare(fields.outputs, proto::graph::kOutput, result_names[i], result.type());
    }
  }

  void add_node(const Node& node,
                const std::unordered_map<const ValueInfo*, const std::string*>& results,
                GraphFields& fields) {
    const bool is_custom = node.op == Op::Custom;
    const std::string op_type =
        is_custom ? node.attributes.at("op_type").as_string() : to_string(node.op);
    const std::string module = node.origin ? node.origin->module : "";
    const std::string name = node_names_.make(module.empty() ? op_type : cat(module, '/', op_type));

    Writer graph(fields.nodes);
    Writer message(graph, proto::graph::kNode);
    size_t inputs = node.inputs.size();
    while (inputs > 0 && !node.inputs[inputs - 1]) --inputs;
    if (node.op == Op::Loop) inputs = std::max<size_t>(inputs, 2);
    for (size_t i = 0; i < inputs; ++i) {
      const Value input = node.input(i);
      check_invariant(!input || !name_of(input).empty(), "a value is used before it is defined");
      message.add_string(proto::node::kInput, input ? name_of(input) : "");
    }
    for (const Value output : node.outputs) {
      if (const auto result = results.find(output.get()); result != results.end()) {
        name_of(output) = *result->second;
      } else if (output) {
        name_of(output) = value_names_.make(name + "_output");
        declare(fields.value_infos, proto::graph::kValueInfo, name_of(output), output.type());
      }
      message.add_string(proto::node::kOutput, output ? name_of(output) : "");
    }
    message.add_string(proto::node::kName, name);
    message.add_string(proto::node::kOpType, op_type);
    add_attributes(node, name, message);
    if (node.origin) message.add_string(proto::node::kDocString, describe(*node.origin));
    if (const std::string domain = is_custom ? node.attributes.string_or("domain", "") : "";
        !domain.empty()) {
      message.add_string(proto::node::kDomain, domain);
      const auto version = options_.custom_opsets.find(domain);
      domains_[domain] =
          version != options_.custom_opsets.end()
              ? version->second
              : std::max(domains_[domain], node.attributes.int_or("domain_version", 1));
    }
    ++model_.nodes;
  }

  void add_attributes(const Node& node, const std::string& node_name, Writer& message) {
    for (const auto& [name, attribute] : node.attributes) {
      const bool names_the_op = name == "domain" || name == "domain_version" || name == "op_type";
      if (node.op == Op::Custom && names_the_op) continue;
      proto::add_attribute(message, name, attribute);
    }
    for (size_t i = 0; i < node.regions.size(); ++i) {
      const char* role = node.op != Op::If ? "body" : (i == 0 ? "then_branch" : "else_branch");
      proto::add_graph_attribute(message, role,
                                 subgraph(node.regions[i], cat(node_name, '/', role)));
    }
    // The IR has these in the result's type.
    if (node.op == Op::SequenceEmpty && !node.attributes.has("dtype")) {
      proto::add_attribute(message, "dtype", node.output().dtype());
    }
    if (node.op == Op::Optional && !node.input(0)) {
      proto::add_type_attribute(message, "type", {node.output().dtype(), node.output().shape()});
    }
  }

  std::string subgraph(const Region& region, const std::string& name) {
    GraphFields fields;
    Strings result_names(region.results.size());
    for (std::string& result : result_names) result = value_names_.make(name + "_result");
    add_parameters(region, fields);
    add_nodes_and_results(region, result_names, fields);
    Writer(fields.nodes).add_string(proto::graph::kName, name);
    return fields.nodes + fields.initializers + fields.inputs + fields.outputs + fields.value_infos;
  }

  // For a result that no node of its own graph gives under that name.
  void add_copy(Value value, const std::string& name, GraphFields& fields) {
    const Type::Kind kind = value.type().kind;
    if (kind != Type::Kind::Sequence || options_.opset >= 14) {
      return add_glue(fields, "Identity", {name_of(value)}, name);
    }
    // Identity takes no sequence yet, so append an element and drop it again.
    const std::string filler = value_names_.make("constant");
    const std::string longer = value_names_.make(name + "_padded");
    Ints shape;
    for (const Dim& dim : value.shape()) shape.push_back(dim.is_static() ? dim.value() : 1);
    const Tensor zero = Tensor::from_ints(value.dtype(), {}, {0});
    model_.initializers.push_back({filler, zero.expanded(shape)});
    add_glue(fields, "SequenceInsert", {name_of(value), filler}, longer);
    add_glue(fields, "SequenceErase", {longer}, name);
  }

  void add_glue(GraphFields& fields, const char* op_type, const Strings& inputs,
                const std::string& output, const Attributes& attributes = {}) {
    Writer graph(fields.nodes);
    Writer message(graph, proto::graph::kNode);
    for (const std::string& input : inputs) message.add_string(proto::node::kInput, input);
    message.add_string(proto::node::kOutput, output);
    message.add_string(proto::node::kName, node_names_.make(op_type));
    message.add_string(proto::node::kOpType, op_type);
    for (const auto& [name, attribute] : attributes) proto::add_attribute(message, name, attribute);
    ++model_.nodes;
  }

  void declare(std::string& bytes, proto::Field field, const std::string& name, const Type& type) {
    ir_version_of_types_ = std::max(ir_version_of_types_, ir_version_of_type(type));
    Writer graph(bytes);
    proto::add_value_info(graph, field, name, type);
  }

  int choose_ir_version() const {
    int needed = std::max(ir_version_of_types_, options_.min_ir_version);
    for (const Initializer& initializer : model_.initializers) {
      needed = std::max(needed, ir_version_of_type({initializer.tensor.dtype()}));
    }
    const int usual = std::max(needed, ir_version_of_opset(options_.opset));
    const int highest = options_.highest_ir_version;
    if (highest == 0) return usual;
    if (needed <= highest) return std::min(usual, highest);
    throw UnsupportedError({{.reason = cat("the model needs IR version ", needed,
                                           ", and the target reads none past ", highest),
                             .advice = "choose a target that reads a later IR version"}});
  }

  void add_model_fields() {
    model_.ir_version = choose_ir_version();
    Writer before(model_.before_graph);
    before.add_int64(proto::model::kIrVersion, model_.ir_version);
    before.add_string(proto::model::kProducerName, "opcast");
    before.add_string(proto::model::kProducerVersion, OPCAST_VERSION);
    const Labels& labels = graph_.labels;
    if (!labels.domain.empty()) before.add_string(proto::model::kDomain, labels.domain);
    if (labels.version != 0) before.add_int64(proto::model::kVersion, labels.version);
    if (!labels.description.empty())
      before.add_string(proto::model::kDocString, labels.description);

    Writer after(model_.after_graph);
    domains_[""] = options_.opset;
    for (const auto& [domain, version] : domains_) {
      Writer opset(after, proto::model::kOpsetImport);
      opset.add_string(proto::opset::kDomain, domain);
      opset.add_int64(proto::opset::kVersion, version);
    }
    UniqueNames keys;
    for (const auto& [key, value] : graph_.metadata) {
      proto::add_entry(after, proto::model::kMetadata, keys.make(key), value);
    }
    model_.after_graph += options_.extra_model_bytes;
  }

  const Graph& graph_;
  const WriteOptions& options_;
  EncodedModel model_;
  Strings names_;  // by value id; empty until the value is defined
  UniqueNames value_names_;
  UniqueNames node_names_;
  std::map<std::string, int64_t> domains_;
  int ir_version_of_types_ = 4;
};

}  // namespace

EncodedModel encode_model(const Graph& graph, const WriteOptions& options) {
  return Encoder(graph, options).encode();
}

}  // namespace opcast
