// opcast._native: compiles and writes. opcast/_native.pyi describes it.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "api/conversion.h"
#include "aten/rule.h"
#include "binding/calls.h"
#include "binding/model.h"
#include "driver/compile.h"
#include "frontends/identify.h"
#include "frontends/open_model.h"
#include "targets/target.h"
#include "version.h"
#include "write/write.h"

namespace opcast {
namespace nb = nanobind;
namespace {

WriteOptions write_options(const Compiled& compiled, nb::handle record) {
  WriteOptions options;
  options.opset = compiled.opset;
  options.highest_ir_version = compiled.target->highest_ir_version;
  std::optional<bool> external_data;
  read_field(record, "external_data", external_data);
  read_field(record, "data_suffix", options.data_suffix);
  read_field(record, "custom_opsets", options.custom_opsets);
  read_field(record, "export_params", options.export_params);
  read_field(record, "keep_initializers_as_inputs", options.keep_initializers_as_inputs);
  read_field(record, "min_ir_version", options.min_ir_version);
  const auto extra = nb::cast<nb::bytes>(record.attr("extra_model_bytes"));
  options.extra_model_bytes.assign(extra.c_str(), extra.size());
  if (external_data) {
    options.external_data = *external_data ? ExternalData::Always : ExternalData::Never;
  }
  return options;
}

Compiled compile_model(const PythonModel& model, nb::handle record, const nb::list& capture_notes) {
  const CompileOptions options = compile_options(record);
  const FrontEnd front_end = with_notes(model, capture_notes);
  return without_gil([&] { return compile(front_end, options); });
}

// The value of an argument that the spec fixes.
nb::object fixed_value(const InputSpec& spec) {
  using Kind = InputSpec::Kind;
  if (!spec.fixed) return nb::none();
  if (spec.kind == Kind::Float) return nb::cast(spec.real);
  return spec.kind == Kind::Bool ? nb::cast(spec.integer != 0) : nb::cast(spec.integer);
}

void bind_input_spec(nb::module_& module) {
  nb::class_<InputSpec>(module, "InputSpec")
      .def_ro("name", &InputSpec::name)
      .def_prop_ro("dtype",
                   [](const InputSpec& spec) {
                     return spec.dtype ? std::optional(to_string(*spec.dtype)) : std::nullopt;
                   })
      .def_prop_ro("shape",
                   [](const InputSpec& spec) {
                     nb::list shape;
                     for (const AxisSpec& axis : spec.axes)
                       shape.append(axis.size ? nb::cast(*axis.size) : nb::cast(axis.name));
                     return shape;
                   })
      .def_prop_ro("range",
                   [](const InputSpec& spec) {
                     return spec.range ? std::optional(std::pair(spec.range->low, spec.range->high))
                                       : std::nullopt;
                   })
      .def_prop_ro(
          "is_fixed",
          [](const InputSpec& spec) { return spec.fixed || spec.kind == InputSpec::Kind::None; })
      .def_prop_ro("value", &fixed_value);
  module.def("parse_input_specs", &parse_input_specs);
}

// An input or an output of a compiled model.
struct Port {
  std::string name;
  Type type;
};

// A size is an int, an expression, or None if only a run can tell.
nb::list shape_of(const Port& port) {
  nb::list shape;
  for (const Dim& size : port.type.shape) {
    if (size.is_static()) {
      shape.append(size.value());
    } else {
      shape.append(is_anonymous(size) ? nb::none() : nb::cast(to_string(size)));
    }
  }
  return shape;
}

void bind_port(nb::module_& module) {
  nb::class_<Port>(module, "Port")
      .def_ro("name", &Port::name)
      .def_prop_ro("dtype", [](const Port& port) { return to_string(port.type.dtype); })
      .def_prop_ro("shape", &shape_of);
}

void bind_compiled(nb::module_& module) {
  nb::class_<Compiled>(module, "Compiled")
      .def_ro("opset", &Compiled::opset)
      .def("metadata", [](const Compiled& self) { return self.graph->metadata; })
      .def("notes",
           [](const Compiled& self) {
             nb::list notes;
             for (const Note& note : self.notes) notes.append(to_python(note));
             return notes;
           })
      .def("weight_error",
           [](const Compiled& self) {
             const auto summary = summarise(self.weight_errors);
             return summary ? std::optional(summary->overall) : std::nullopt;
           })
      .def("inputs",
           [](const Compiled& self) {
             std::vector<Port> inputs;
             for (const Value input : self.graph->body.parameters) {
               inputs.push_back({input->name, input.type()});
             }
             return inputs;
           })
      .def("outputs",
           [](const Compiled& self) {
             std::vector<Port> outputs;
             const Graph& graph = *self.graph;
             outputs.reserve(graph.output_names.size());
             for (size_t i = 0; i < graph.output_names.size(); ++i) {
               outputs.push_back({graph.output_names[i], graph.body.results[i].type()});
             }
             return outputs;
           })
      .def("name_output_axis",
           [](Compiled& self, size_t output, size_t axis, const std::string& name) {
             const Value result = self.graph->body.results.at(output);
             if (result->producer == nullptr || result.constant() != nullptr) return;
             result->type.shape.at(axis) = Dim::symbol(name);
           })
      .def("save",
           [](const Compiled& self, const nb::bytes& path, nb::handle record) {
             const WriteOptions options = write_options(self, record);
             const std::string file = to_std_string(path);
             without_gil([&] { return write_model(*self.graph, options, file); });
           })
      .def("serialize", [](const Compiled& self, nb::handle record) {
        const WriteOptions options = write_options(self, record);
        const std::string bytes =
            without_gil([&] { return serialize_model(*self.graph, options); });
        return nb::bytes(bytes.data(), bytes.size());
      });
}

}  // namespace
}  // namespace opcast

NB_MODULE(_native, module) {
  using namespace opcast;
  nanobind::set_leak_warnings(false);
  translate_errors();
  module.attr("version") = OPCAST_VERSION;
  const nanobind::class_<PythonModel> model_class(module, "Model");
  bind_input_spec(module);
  bind_port(module);
  bind_compiled(module);
  bind_recording(module);
  bind_fx_program(module);
  bind_script_model(module);
  bind_partition(module);
  bind_recipes(module);
  bind_folders(module);
  module.def("compile", &compile_model);
  module.def("open_model", [](const nanobind::bytes& path, const std::string& name) {
    const std::string file = to_std_string(path);
    return PythonModel{without_gil([&] { return open_model(file, name); })};
  });
  module.def("is_onnx_file",
             [](const nanobind::bytes& path) { return is_onnx_file(to_std_string(path)); });
  module.def("protect_inputs", [](const nanobind::bytes& model, const nanobind::bytes& output) {
    protect_inputs(to_std_string(model), {}, to_std_string(output));
  });
  module.def("has_rule", [](const std::string& op) {
    const Schema* schema = find_schema(op);
    return schema != nullptr && lowering_rules().has(*schema);
  });
  module.def("fuses_decoders",
             [](const std::string& target) { return load_target(target).fuses_decoders; });
  module.def("check_options", [](nanobind::handle record) {
    const CompileOptions options = compile_options(record);
    return choose_opset(load_target(options.target), options.opset);
  });
}
