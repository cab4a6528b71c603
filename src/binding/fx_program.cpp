// Reads the records that opcast/_capture/fx.py makes of an FX graph.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>

#include "aten/schema.h"
#include "binding/model.h"
#include "frontends/exported/front_end.h"
#include "symbolic/parse.h"

namespace opcast {
namespace nb = nanobind;
namespace {

using Metadata = std::vector<std::pair<std::string, std::string>>;

std::string text(nb::handle record, const char* field) {
  return nb::cast<std::string>(record.attr(field));
}

class Reader {
 public:
  explicit Reader(const nb::dict& symbols) {
    using Bound = std::optional<int64_t>;
    for (const auto [key, record] : symbols) {
      const Interval range{nb::cast<Bound>(record.attr("low")).value_or(Interval::kMin),
                           nb::cast<Bound>(record.attr("high")).value_or(Interval::kMax)};
      const auto example = nb::cast<Bound>(record.attr("example"));
      symbols_.emplace(nb::cast<std::string>(key),
                       Dim::symbol(text(record, "name"), range, example));
    }
  }

  ExportedGraph graph(nb::handle record) {
    ExportedGraph result;
    for (const nb::handle input : record.attr("inputs")) result.inputs.push_back(value(input));
    for (const nb::handle invocation : record.attr("calls"))
      result.calls.push_back(call(invocation));
    for (const nb::handle output : record.attr("outputs"))
      result.outputs.push_back(argument(output));
    return result;
  }

  ExportedInput input(nb::handle record) {
    using Kind = ExportedInput::Kind;
    const std::string kind = text(record, "kind");
    ExportedInput result{.name = text(record, "name")};
    if (kind == "baked") {
      result.kind = Kind::Baked;
      result.baked = argument(record.attr("value"));
    } else if (kind != "user") {
      result.kind = kind == "parameter" ? Kind::Parameter
                    : kind == "buffer"  ? Kind::Buffer
                                        : Kind::Constant;
      result.weight = weights_.borrow(record.attr("value"));
    }
    return result;
  }

 private:
  ExportedCall call(nb::handle record) {
    ExportedCall result{.op = text(record, "op")};
    for (const nb::handle pair : record.attr("arguments")) {
      result.arguments.emplace_back(nb::cast<std::string>(pair[0]), argument(pair[1]));
    }
    for (const nb::handle each : record.attr("results")) result.results.push_back(value(each));
    result.schema = text(record, "schema");
    result.origin = origin_from_python(record.attr("origin"));
    result.origin.op.clear();  // The schema has the name in its usual form.
    return result;
  }

  ExportedArgument argument(nb::handle object) {
    using Kind = ExportedArgument::Kind;
    if (object.is_none()) return {};
    if (nb::isinstance<nb::bool_>(object)) {
      return {.kind = Kind::Bool, .integer = nb::cast<bool>(object) ? 1 : 0};
    }
    if (int64_t integer = 0; nb::isinstance<nb::int_>(object) && nb::try_cast(object, integer)) {
      return {.kind = Kind::Int, .integer = integer};
    }
    if (nb::isinstance<nb::float_>(object) || nb::isinstance<nb::int_>(object)) {
      return {.kind = Kind::Float, .real = nb::cast<double>(object)};
    }
    if (nb::isinstance<nb::str>(object)) {
      return {.kind = Kind::String, .text = nb::cast<std::string>(object)};
    }
    if (nb::isinstance<nb::list>(object)) {
      ExportedArgument list{.kind = Kind::List};
      for (const nb::handle item : object) list.items.push_back(argument(item));
      return list;
    }
    if (!nb::isinstance<nb::tuple>(object)) {
      return {.kind = Kind::Complex,
              .real = nb::cast<double>(object.attr("real")),
              .imaginary = nb::cast<double>(object.attr("imag"))};
    }
    const std::string tag = text(object, "tag");
    if (tag == "name") return {.kind = Kind::Name, .text = text(object, "payload")};
    if (tag == "dtype") return {.kind = Kind::DType, .dtype = read_dtype(text(object, "payload"))};
    return {.kind = Kind::Graph,
            .graph = std::make_shared<const ExportedGraph>(graph(object.attr("payload")))};
  }

  ExportedValue value(nb::handle record) {
    ExportedValue result{.kind = read_value_kind(record.attr("kind")),
                         .name = text(record, "name")};
    result.type.dtype = read_dtype(text(record, "dtype"));
    for (const nb::handle each : record.attr("shape")) result.type.shape.push_back(size(each));
    result.example_strides = nb::cast<Ints>(record.attr("strides"));
    for (const nb::handle item : record.attr("items")) result.items.push_back(value(item));
    return result;
  }

  Dim size(nb::handle object) {
    if (nb::isinstance<nb::int_>(object)) return nb::cast<int64_t>(object);
    const auto [entry, is_new] = sizes_.try_emplace(nb::cast<std::string>(object));
    if (!is_new) return entry->second;
    try {
      entry->second =
          parse_dim(entry->first, [&](const std::string& key) { return symbols_.at(key); });
    } catch (const FormatError&) {
      // It goes through floats, as a scale factor does.
      entry->second = Dim::symbol(cat("computed_size_", sizes_.size()));
    }
    return entry->second;
  }

  std::unordered_map<std::string, Dim> symbols_;
  std::unordered_map<std::string, Dim> sizes_;
  WeightBorrower weights_;
};

PythonModel fx_model(nb::handle graph, const nb::list& inputs, const nb::list& outputs,
                     const nb::dict& symbols, Metadata metadata) {
  using Kind = ExportedOutput::Kind;
  Reader reader(symbols);
  ExportedProgram program{.graph = reader.graph(graph), .metadata = std::move(metadata)};
  for (const nb::handle input : inputs) program.inputs.push_back(reader.input(input));
  for (const nb::handle output : outputs) {
    const std::string kind = text(output, "kind");
    program.outputs.push_back({kind == "user"       ? Kind::User
                               : kind == "mutation" ? Kind::Mutation
                                                    : Kind::Ignored,
                               text(output, "name")});
  }
  return {exported_front_end(std::move(program))};
}

}  // namespace

DType read_dtype(const std::string& name) {
  if (const std::optional<DType> dtype = dtype_from_name(name)) return *dtype;
  throw UnsupportedError(
      {{.reason = cat("the model computes in ", name, ", which opcast does not support"),
        .advice = "use another dtype"}});
}

ExportedValue::Kind read_value_kind(nb::handle name) {
  using Kind = ExportedValue::Kind;
  static const std::map<std::string, Kind> kinds = {{"none", Kind::None}, {"tensor", Kind::Tensor},
                                                    {"int", Kind::Int},   {"float", Kind::Float},
                                                    {"bool", Kind::Bool}, {"list", Kind::List}};
  return kinds.at(nb::cast<std::string>(name));
}

void bind_fx_program(nb::module_& module) { module.def("fx_model", &fx_model); }

}  // namespace opcast
