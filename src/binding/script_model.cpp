// Takes a live TorchScript model from opcast/_script.py, and asks opcast/_call_types.py about
// calls.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "binding/calls.h"
#include "binding/model.h"
#include "formulas/default_dtype.h"
#include "frontends/torchscript/front_end.h"

namespace opcast {
namespace nb = nanobind;
namespace {

using ExampleSizes = std::map<std::string, int64_t>;

// One question to Python. A dynamic size goes there as its place in `sizes_`, with an example.
class Question {
 public:
  explicit Question(const ExampleSizes& examples) : examples_(examples) {}

  std::optional<CallTypes> ask(const std::string& op, const NamedArgs& arguments) {
    nb::list given;
    for (const auto& [name, value] : arguments) given.append(nb::make_tuple(name, argument(value)));
    const nb::object answer = module_.attr("call_types")(op, given);
    if (answer.is_none()) return std::nullopt;
    CallTypes types{nb::cast<std::string>(answer[0]), {}};
    for (const nb::handle each : answer[1]) types.results.push_back(result(each));
    return types;
  }

 private:
  nb::object size(const Dim& dim) {
    if (dim.is_static()) return nb::int_(dim.value());
    auto found = std::ranges::find(sizes_, dim);
    if (found == sizes_.end()) found = sizes_.insert(found, dim);
    // PyTorch would take a size of 0 or 1 for a constant.
    const Dim example = substitute(dim, [&](const Dim& symbol) {
      const auto known = examples_.find(*symbol.symbol_name());
      return Dim(std::max<int64_t>(known == examples_.end() ? 0 : known->second, 2));
    });
    return module_.attr("Size")(found - sizes_.begin(), example.value());
  }

  nb::object argument(const Arg& value) {
    using Kind = Arg::Kind;
    nb::list items;
    switch (value.kind()) {
      case Kind::Bool:
        return nb::bool_(value.boolean());
      case Kind::Int:
        return size(value.dim());
      case Kind::Float:
        return nb::float_(value.number());
      case Kind::Complex:
        return nb::steal(PyComplex_FromDoubles(value.number(), value.imaginary()));
      case Kind::String:
        return nb::cast(value.string());
      case Kind::DType:
        return nb::int_(c10_code(value.dtype()));
      case Kind::RuntimeScalar:
        return module_.attr("Operand")(to_string(value.tensor().dtype()), nb::none());
      case Kind::Tensor:
        for (const Dim& dim : value.tensor().shape()) items.append(size(dim));
        return module_.attr("Operand")(to_string(value.tensor().dtype()), items);
      case Kind::List:
        for (const Arg& item : value.items()) items.append(argument(item));
        return items;
      default:
        return nb::none();
    }
  }

  ExportedValue result(nb::handle record) {
    using Kind = ExportedValue::Kind;
    ExportedValue value;
    if (record.is_none()) return value;
    if (nb::isinstance<nb::list>(record)) {
      value.kind = Kind::List;
      for (const nb::handle item : record) value.items.push_back(result(item));
      return value;
    }
    const std::optional<DType> dtype = dtype_from_name(nb::cast<std::string>(record[0]));
    require(dtype.has_value(), "it returns a dtype that opcast does not support");
    value.type.dtype = *dtype;
    if (record[1].is_none()) {
      value.kind = *dtype == DType::Bool ? Kind::Bool : is_float(*dtype) ? Kind::Float : Kind::Int;
      return value;
    }
    value.kind = Kind::Tensor;
    for (const nb::handle each : record[1]) {
      value.type.shape.push_back(each.is_none() ? Dim::symbol("unknown size")
                                 : nb::isinstance<nb::int_>(each)
                                     ? Dim(nb::cast<int64_t>(each))
                                     : sizes_.at(nb::cast<size_t>(each[0])));
    }
    return value;
  }

  nb::module_ module_ = nb::module_::import_("opcast._capture.call_types");
  const ExampleSizes& examples_;
  Dims sizes_;
};

// With `example_sizes`, PyTorch is asked for the types of the calls that opcast cannot lower.
// `strided_inputs` has the sizes and strides of those that are not contiguous.
PythonModel script_model(const nb::bytes& archive, const nb::dict& weights,
                         nb::handle example_sizes, const nb::dict& strided_inputs) {
  WeightBorrower borrower;
  LiveWeights live;
  for (const auto [path, tensor] : weights) {
    live.emplace(nb::cast<std::string>(path), borrower.borrow(tensor));
  }
  InputLayouts layouts;
  for (const auto [place, example] : strided_inputs) {
    layouts[nb::cast<size_t>(place)] =
        Layout::recorded(to_dims(nb::cast<Ints>(example[0])), nb::cast<Ints>(example[1]));
  }
  CallTyper typer;
  if (!example_sizes.is_none()) {
    typer = [examples = nb::cast<ExampleSizes>(example_sizes)](const std::string& op,
                                                               const NamedArgs& arguments) {
      const nb::gil_scoped_acquire gil;
      return Question(examples).ask(op, arguments);
    };
  }
  const nb::module_ torch = nb::module_::import_("torch");
  const DType dtype =
      torch.attr("get_default_dtype")().is(torch.attr("float64")) ? DType::F64 : DType::F32;
  const FrontEnd script =
      torchscript_front_end(Archive(own_bytes(to_std_string(archive))), live, typer, layouts);
  return {[script, dtype](const FrontEndOptions& options, Diagnostics& diagnostics) {
    const DefaultDTypeScope scope(dtype);
    return script(options, diagnostics);
  }};
}

}  // namespace

void bind_script_model(nb::module_& module) {
  module.def("script_model", &script_model, nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace opcast
