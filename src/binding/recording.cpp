// `_native.Recording`, on which opcast/_capture/walk records what a live model does.
#include "frontends/live/recording.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "binding/model.h"
#include "frontends/live/front_end.h"

namespace opcast {
namespace nb = nanobind;
namespace {

using live::Recording;
using live::Step;
using live::Use;
using Limit = std::optional<int64_t>;

// A tensor, or a number that is known only at run time.
struct Ref {
  Use use;
  std::string dtype;
  bool is_tensor;
  nb::object shape;
  std::optional<Dim> size;  // kept for messages, which may be made once its path has ended
};

struct Place {
  OriginPtr origin;
};

struct Operator {
  const Schema* schema;
};

struct Size {
  explicit Size(Dim size) : dim(std::move(size)) {}
  Dim dim;
};

Use to_use(nb::handle object) {
  if (nb::isinstance<Ref>(object)) return nb::cast<const Ref&>(object).use;
  if (PyList_Check(object.ptr()) || PyTuple_Check(object.ptr())) {
    Use list = {.kind = Use::Kind::List};
    for (const nb::handle item : object) list.items.push_back(to_use(item));
    return list;
  }
  if (object.is_none()) return {};
  if (nb::isinstance<nb::bool_>(object)) return {.literal = nb::cast<bool>(object)};
  if (int64_t integer = 0; PyLong_Check(object.ptr()) && nb::try_cast(object, integer))
    return {.literal = integer};
  if (PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr()))
    return {.literal = PyFloat_AsDouble(object.ptr())};
  if (PyComplex_Check(object.ptr())) {
    return {.literal = Arg::complex(PyComplex_RealAsDouble(object.ptr()),
                                    PyComplex_ImagAsDouble(object.ptr()))};
  }
  if (nb::isinstance<nb::str>(object)) return {.literal = nb::cast<std::string>(object)};
  // What is left is a dtype, a device, a layout or a memory format.
  std::string text = nb::str(object).c_str();
  if (text.starts_with("torch.")) text.erase(0, text.find('.') + 1);
  const bool is_dtype = nb::cast<std::string>(object.type().attr("__name__")) == "dtype";
  return {.literal = is_dtype ? Arg(read_dtype(text)) : Arg(text)};
}

nb::object to_python(Recording& recording, const Use& use) {
  if (use.kind == Use::Kind::List) {
    nb::list items;
    for (const Use& item : use.items) items.append(to_python(recording, item));
    return items;
  }
  const Arg value = recording.player().evaluate(use);
  if (value.is_none()) return nb::none();
  if (value.is(Arg::Kind::Bool)) return nb::bool_(value.boolean());
  if (value.is(Arg::Kind::Float)) return nb::float_(value.number());
  if (value.is_constant_number()) return nb::int_(value.integer());
  if (value.is(Arg::Kind::Int)) return nb::cast(Ref{use, "int64", false, nb::tuple(), value.dim()});
  if (!value.is_tensor())
    return nb::cast(Ref{use, to_string(value.tensor().dtype()), false, nb::tuple()});
  const DType dtype = recording.lowering().memory().type_of(value.handle()).dtype;
  const Use shape = {.kind = Use::Kind::List, .items = recording.shape_of(use)};
  return nb::cast(Ref{use, to_string(dtype), true, to_python(recording, shape)});
}

// From a `Declared` of opcast/_capture/walk/opaque.py.
live::Declared to_declared(nb::handle record) {
  live::Declared declared = {.kind = read_value_kind(record.attr("kind")),
                             .dtype = read_dtype(nb::cast<std::string>(record.attr("dtype"))),
                             .shape = to_use(record.attr("shape")).items};
  for (const nb::handle item : record.attr("items")) declared.items.push_back(to_declared(item));
  return declared;
}

// PyTorch's dispatcher leaves out the last arguments where they are the defaults.
live::Uses bind_operands(const Schema& schema, nb::handle args, const nb::dict& kwargs) {
  live::Uses operands = to_use(args).items;
  require(operands.size() <= schema.parameters.size(), "it has more arguments than its schema");
  size_t named = 0;
  for (size_t i = 0; i < schema.parameters.size(); ++i) {
    const Parameter& parameter = schema.parameters[i];
    if (i == operands.size() && kwargs.contains(parameter.name.c_str())) {
      operands.push_back(to_use(kwargs[parameter.name.c_str()]));
      ++named;
    } else if (i == operands.size()) {
      require(parameter.default_value.has_value(), "an argument is missing");
      operands.push_back({.literal = parameter.default_value.value_or(Arg())});
    }
    Use& operand = operands[i];
    const bool is_number = operand.kind == Use::Kind::Slot || operand.literal.is_scalar();
    if (parameter.list_size > 0 && is_number) {
      operand = {.kind = Use::Kind::List,
                 .items = live::Uses(static_cast<size_t>(parameter.list_size), operand)};
    }
    if (parameter.type == "ScalarType" && operand.literal.is(Arg::Kind::Int))
      operand.literal = operand.literal.dtype();
  }
  require(named == kwargs.size(), "it has an argument that its schema does not");
  return operands;
}

nb::object call(Recording& recording, const Operator& op, nb::handle args, const nb::dict& kwargs,
                const Place& place, nb::handle declared) {
  Step step = {.operands = bind_operands(*op.schema, args, kwargs),
               .origin = place.origin,
               .schema = op.schema};
  if (!declared.is_none()) {
    step.declared.emplace();
    for (const nb::handle each : declared) step.declared->push_back(to_declared(each));
  }
  return to_python(recording, recording.record(std::move(step)));
}

Dim size_of(Recording& recording, const Ref& number) {
  return recording.player().evaluate(number.use).dim();
}

std::pair<Limit, Limit> limits(const Dim& size) {
  const Interval range = size.range();
  return {range.low == Interval::kMin ? Limit() : range.low,
          range.high == Interval::kMax ? Limit() : range.high};
}

void bind_sizes(nb::module_& module) {
  nb::class_<Size>(module, "Size")
      .def(nb::init_implicit<int64_t>())
      .def_static(
          "symbol",
          [](const std::string& name, int64_t low, Limit high, Limit example) {
            return Size{Dim::symbol(name, {low, high.value_or(Interval::kMax)}, example)};
          },
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def("__add__", [](const Size& a, const Size& b) { return Size{a.dim + b.dim}; })
      .def("__mul__", [](const Size& a, const Size& b) { return Size{a.dim * b.dim}; });
}

void bind_values(nb::class_<Recording>& type) {
  type.def("add_input",
           [](Recording& self, std::string name, const std::string& dtype,
              const std::vector<Size>& shape, Ints strides) {
             Type input = {read_dtype(dtype)};
             for (const Size& size : shape) input.shape.push_back(size.dim);
             return to_python(
                 self, self.add_input({std::move(name), std::move(input), std::move(strides)}));
           })
      .def("add_weight",
           [](Recording& self, std::string name, const Tensor& data, Ints strides, bool is_known) {
             return to_python(
                 self, self.add_weight({std::move(name), data, std::move(strides)}, is_known));
           })
      .def("operator",
           [](Recording& self, const std::string& name, const std::string& text) {
             const Schema* known = find_schema(name);
             return Operator{known != nullptr ? known : &self.adopt(parse_schema(text))};
           })
      .def("call", &call, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("scalar",
           [](Recording& self, std::string name, nb::handle operands, const Place& place) {
             return to_python(self, self.record({.kind = Step::Kind::Scalar,
                                                 .operands = to_use(operands).items,
                                                 .origin = place.origin,
                                                 .name = std::move(name)}));
           })
      .def("suppress",
           [](Recording& self, nb::handle operands, const Place& place) {
             return to_python(self, self.record({.kind = Step::Kind::Suppress,
                                                 .operands = to_use(operands).items,
                                                 .origin = place.origin}));
           })
      .def("strides",
           [](Recording& self, const Ref& tensor) {
             const std::optional<live::Uses> strides = self.strides_of(tensor.use);
             return strides ? to_python(self, {.kind = Use::Kind::List, .items = *strides})
                            : nb::none();
           })
      .def("gaps",
           [](Recording& self, const Ref& tensor, const Ints& order) {
             const std::optional<Use> gaps = self.gaps_of(tensor.use, order);
             return gaps ? to_python(self, *gaps) : nb::none();
           })
      .def("count_of_choices",
           [](Recording& self, const Ref& tensor) { return self.count_of_choices(tensor.use); })
      .def("is_same",
           [](Recording& self, const Ref& a, const Ref& b) {
             return a.is_tensor && b.is_tensor &&
                    self.player().evaluate(a.use).handle() ==
                        self.player().evaluate(b.use).handle();
           })
      .def("may_share",
           [](Recording& self, const Ref& a, const Ref& b) {
             return self.lowering().memory().may_share(self.player().evaluate(a.use).handle(),
                                                       self.player().evaluate(b.use).handle());
           })
      .def("read",
           [](Recording& self, nb::handle values) {
             self.lowering().to_values(self.player().evaluate(to_use(values)));
           })
      .def("reads",
           [](Recording& self, const Ref& tensor, nb::handle sources) {
             return self.reads(tensor.use, to_use(sources).items);
           })
      .def("condition_text",
           [](Recording& self, const Ref& condition) {
             return live::describe_condition(self.player().condition(condition.use));
           })
      .def("text", [](const Recording&, const Ref& number) {
        return number.size ? to_string(*number.size) : cat("number_", number.use.index);
      });
}

void bind_decisions(nb::class_<Recording>& type) {
  type.def("define",
           [](Recording& self, const Size& symbol, const Size& meaning) {
             self.player().facts().define(symbol.dim, meaning.dim);
           })
      .def("decide",
           [](Recording& self, const Ref& condition) {
             return self.player().facts().decide(self.player().condition(condition.use));
           })
      .def("in_the_example",
           [](Recording& self, const Ref& condition) {
             return live::in_the_example(self.player().condition(condition.use));
           })
      .def("assume",
           [](Recording& self, const Ref& condition, bool holds, const Place& place) {
             self.record({.kind = Step::Kind::Assume,
                          .operands = {condition.use},
                          .origin = place.origin,
                          .holds = holds});
           })
      .def("limits",
           [](Recording& self, const Ref& number) {
             return limits(self.player().facts().refine(size_of(self, number)));
           })
      .def("values", [](Recording& self, const Ref& number,
                        int64_t most) { return self.values_of(number.use, most); })
      .def("example",
           [](Recording& self, const Ref& size) { return size_of(self, size).example(); })
      .def("axes_of", [](Recording& self, const Ref& number) {
        Strings names;
        for (const Dim& symbol : size_of(self, number).symbols()) {
          if (!is_anonymous(symbol)) names.push_back(*symbol.symbol_name());
        }
        return names;
      });
}

void bind_paths(nb::module_& module, nb::class_<Recording>& type) {
  const nb::class_<Recording::Mark> mark(module, "Mark");
  nb::class_<live::Block>(module, "Path")
      .def("set_results",
           [](live::Block& self, nb::handle results) { self.results = to_use(results).items; })
      .def("check",
           [](live::Block& self, size_t step) { self.steps.at(step).kind = Step::Kind::Check; });
  module.def("part_only_at_decisions", &live::part_only_at_decisions);
  type.def("mark", &Recording::mark)
      .def("steps_since", &Recording::steps_since)
      .def("cut", &Recording::cut)
      .def("branch_count", &Recording::branch_count)
      .def("join",
           [](Recording& self, const std::vector<live::Block>& paths) {
             return to_python(self, {.kind = Use::Kind::List, .items = self.join(paths)});
           })
      .def("finish", [](Recording& self, nb::handle outputs, nb::handle states) {
        std::vector<size_t> changed;
        for (const Use& state : to_use(states).items) changed.push_back(state.index);
        return PythonModel{live::live_front_end(self.finish(to_use(outputs).items, changed))};
      });
}

}  // namespace

void bind_recording(nb::module_& module) {
  nb::class_<Ref>(module, "Ref")
      .def_ro("dtype", &Ref::dtype)
      .def_ro("is_tensor", &Ref::is_tensor)
      .def_ro("shape", &Ref::shape);
  nb::class_<Place>(module, "Place").def("__init__", [](Place* self, nb::handle origin) {
    new (self) Place{std::make_shared<const Origin>(origin_from_python(origin))};
  });
  nb::class_<WeightBorrower>(module, "WeightBorrower")
      .def(nb::init<>())
      .def("borrow", &WeightBorrower::borrow);
  const nb::class_<Operator> operator_class(module, "Operator");
  bind_sizes(module);
  nb::class_<Recording> type(module, "Recording");
  type.def("__init__", [](Recording* self, const std::string& default_dtype) {
    new (self) Recording(read_dtype(default_dtype));
  });
  bind_values(type);
  bind_decisions(type);
  bind_paths(module, type);
}

}  // namespace opcast
