// opcast._native: compiles and writes. opcast/_native.pyi describes it.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "binding/calls.h"
#include "binding/model.h"
#include "driver/compile.h"
#include "lower/rule.h"
#include "target/target.h"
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

// Each has "name", and "dtype", "range" and "fixed" (the argument's value) where they apply.
nb::list described_specs(const Strings& texts) {
  using Kind = InputSpec::Kind;
  nb::list specs;
  for (const InputSpec& spec : parse_input_specs(texts)) {
    nb::dict fields;
    fields["name"] = spec.name;
    if (spec.dtype) fields["dtype"] = to_string(*spec.dtype);
    if (spec.range) fields["range"] = nb::make_tuple(spec.range->low, spec.range->high);
    if (spec.kind == Kind::None) fields["fixed"] = nb::none();
    if (spec.fixed && spec.kind == Kind::Int) fields["fixed"] = spec.integer;
    if (spec.fixed && spec.kind == Kind::Bool) fields["fixed"] = spec.integer != 0;
    if (spec.fixed && spec.kind == Kind::Float) fields["fixed"] = spec.real;
    specs.append(fields);
  }
  return specs;
}

// (name, dtype, shape). A size is an int, an expression, or None if only a run can tell.
nb::tuple describe(const std::string& name, const Type& type) {
  nb::list shape;
  for (const Dim& size : type.shape) {
    if (size.is_static()) {
      shape.append(size.value());
    } else {
      shape.append(is_anonymous(size) ? nb::none() : nb::cast(to_string(size)));
    }
  }
  return nb::make_tuple(name, to_string(type.dtype), shape);
}

void bind_compiled(nb::module_& module) {
  nb::class_<Compiled>(module, "Compiled")
      .def_ro("opset", &Compiled::opset)
      .def("notes",
           [](const Compiled& self) {
             nb::list notes;
             for (const Note& note : self.notes) notes.append(to_python(note));
             return notes;
           })
      .def("inputs",
           [](const Compiled& self) {
             nb::list inputs;
             for (const Value input : self.graph->body.parameters) {
               inputs.append(describe(input->name, input.type()));
             }
             return inputs;
           })
      .def("outputs",
           [](const Compiled& self) {
             nb::list outputs;
             const Graph& graph = *self.graph;
             for (size_t i = 0; i < graph.output_names.size(); ++i) {
               outputs.append(describe(graph.output_names[i], graph.body.results[i].type()));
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
  bind_compiled(module);
  bind_fx_program(module);
  bind_script_model(module);
  bind_partition(module);
  module.def("compile", &compile_model);
  module.def("open_model", [](const nanobind::bytes& path, const std::string& name) {
    const std::string file = to_std_string(path);
    return PythonModel{without_gil([&] { return open_model(file, name); })};
  });
  module.def("parse_input_specs", &described_specs);
  module.def("has_rule", [](const std::string& op) {
    const Schema* schema = find_schema(op);
    return schema != nullptr && lowering_rules().has(*schema);
  });
  module.def("check_options", [](nanobind::handle record) {
    const CompileOptions options = compile_options(record);
    choose_opset(load_target(options.target), options.opset);
  });
}
