#include "frontends/torchscript/inputs.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <span>
#include <utility>

#include "builder/ops.h"

namespace opcast::script {
namespace {

using Specs = std::vector<InputSpec>;

std::span<const Expression> type_arguments(const Expression& type) {
  if (type.kind != Expression::Kind::Subscript) return {};
  const std::span<const Expression> arguments = std::span(type.operands).subspan(1);
  const bool is_empty_tuple = arguments.size() == 1 && arguments[0].kind == Expression::Kind::Tuple;
  return is_empty_tuple ? std::span<const Expression>() : arguments;
}

void add_recorded(Machine& machine, const Pickled& value, const std::string& path, Specs& specs) {
  const Machine::Descent descent(machine);
  for (size_t i = 0; i < value.items.size(); ++i) {
    const bool is_named = i < value.keys.size() && value.keys[i]->kind == Pickled::Kind::String;
    add_recorded(machine, *value.items[i], cat(path, ".", is_named ? value.keys[i]->text : cat(i)),
                 specs);
  }
  if (value.kind != Pickled::Kind::Tensor) return;
  InputSpec& spec = specs.emplace_back();
  spec.name = path;
  spec.dtype = value.tensor->dtype;
  for (const int64_t size : value.tensor->shape) spec.axes.push_back({size, {}});
}

std::string example_spec(const Expression& type, const std::string& path) {
  const std::string head = type_head(type);
  const std::span<const Expression> inner = type_arguments(type);
  if (head == "Tuple") {
    std::string all;
    for (size_t i = 0; i < inner.size(); ++i) all += example_spec(inner[i], cat(path, ".", i));
    return all;
  }
  if (!inner.empty()) {
    return example_spec(inner.back(), path + (head == "List"   ? ".0"
                                              : head == "Dict" ? ".KEY"
                                                               : ""));
  }
  const bool is_number = head == "int" || head == "float" || head == "bool";
  return cat(" --input '", path, ":", is_number ? head : "float32[batch,SIZE]", "'");
}

class InputMaker {
 public:
  InputMaker(Interpreter& interpreter, const Function& method, const Pickled* traced,
             const InputLayouts& layouts)
      : interpreter_(interpreter),
        layouts_(layouts),
        machine_(interpreter.machine()),
        method_(method),
        parameters_(std::span(method.parameters).subspan(method.parameters.empty() ? 0 : 1)),
        specs_(machine_.lowering.options().inputs) {
    Specs recorded;
    for (size_t i = 0; traced && i < std::min(traced->items.size(), parameters_.size()); ++i) {
      add_recorded(machine_, *traced->items[i], parameters_[i].name, recorded);
    }
    if (specs_.empty()) specs_ = recorded;
    for (size_t i = 0; specs_.size() == recorded.size() && i < specs_.size(); ++i) {
      if (!specs_[i].dtype) specs_[i].dtype = recorded[i].dtype;
    }
  }

  ModelInputs run() {
    Expression tensor;
    tensor.text = "Tensor";
    for (const Variable& parameter : parameters_) {
      later_ = std::span(&parameter + 1, parameters_.data() + parameters_.size());
      const bool is_left_out = next_ == specs_.size() || names_later_parameter(specs_[next_]);
      inputs_.arguments.push_back(parameter.value && is_left_out
                                      ? interpreter_.evaluate_alone(*parameter.value)
                                      : make(parameter.type.value_or(tensor), parameter.name));
    }
    if (next_ < specs_.size()) fail(cat("the input ", specs_[next_], " is one too many"));
    return std::move(inputs_);
  }

 private:
  [[noreturn]] void fail(const std::string& problem) const {
    Strings declared;
    std::string example;
    for (const Variable& parameter : parameters_) {
      if (!parameter.type) continue;
      declared.push_back(
          cat(parameter.name, ": ", type_text(*parameter.type), parameter.value ? " = ..." : ""));
      if (!parameter.value) example += example_spec(*parameter.type, parameter.name);
    }
    throw UsageError(printable(cat(problem, ". The method is ", method_.name, "(",
                                   join(declared, ", "), "); describe its inputs as in", example)));
  }

  static bool is_within(const std::string& name, const std::string& path) {
    return name == path || name.starts_with(path + ".");
  }

  bool names_later_parameter(const InputSpec& spec) const {
    return std::ranges::any_of(
        later_, [&](const Variable& parameter) { return is_within(spec.name, parameter.name); });
  }

  const InputSpec& peek(const std::string& path) const {
    if (specs_.empty()) fail("this TorchScript file does not record the types of its inputs");
    if (next_ == specs_.size()) fail(cat("no input is given for ", path));
    return specs_[next_];
  }

  Datum make(const Expression& type, const std::string& path) {
    const Machine::Descent descent(machine_);
    const std::string head = type_head(type);
    const std::span<const Expression> inner = type_arguments(type);
    if (head == "Optional" && inner.size() == 1) return make_optional(inner[0], path);
    if ((head == "List" || head == "Dict") && !inner.empty()) return make_container(type, path);
    Data items;
    if (head == "Tuple") {
      for (const Expression& item : inner)
        items.push_back(make(item, cat(path, ".", items.size())));
      return Datum::tuple(std::move(items));
    }
    const Class* named = interpreter_.library().find_class(head);
    if (named == nullptr || named->base != "NamedTuple") return make_leaf(head, path);
    for (const Variable& field : named->fields) {
      if (field.type) items.push_back(make(*field.type, path + "." + field.name));
    }
    return Datum::tuple(std::move(items), named);
  }

  // Takes the specs that are named after it, or else those that later arguments do not need.
  Datum make_container(const Expression& type, const std::string& path) {
    const bool is_dict = type_head(type) == "Dict";
    const bool by_name = next_ < specs_.size() && specs_[next_].name.starts_with(path + ".");
    const auto needed = static_cast<size_t>(
        std::ranges::count_if(later_, [](const Variable& parameter) { return !parameter.value; }));
    Cell cell = Cell::of(is_dict ? Cell::Kind::Dict : Cell::Kind::List);
    if (specs_.empty()) peek(path);
    while (next_ < specs_.size()) {
      const InputSpec& spec = specs_[next_];
      if (by_name ? !spec.name.starts_with(path + ".")
                  : next_ + needed >= specs_.size() || names_later_parameter(spec)) {
        break;
      }
      std::string key =
          is_dict ? spec.name.substr(by_name ? path.size() + 1 : 0) : cat(cell.items.size());
      if (type.operands.back().kind == Expression::Kind::Subscript)
        key = key.substr(0, key.find('.'));
      if (key.empty()) fail(cat("an entry of ", path, " needs its key as its name"));
      if (is_dict) cell.keys.push_back(dict_key(type_head(type.operands[1]), key));
      cell.items.push_back(make(type.operands.back(), cat(path, ".", key)));
    }
    return machine_.heap.add(std::move(cell));
  }

  Datum dict_key(const std::string& type, const std::string& text) const {
    if (type == "str") return Arg(text);
    int64_t number = 0;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data(), end, number).ptr != end) fail(cat(text, " is not an int key"));
    return Arg(number);
  }

  Datum make_optional(const Expression& type, const std::string& path) {
    const InputSpec& spec = peek(path);
    if (spec.kind == InputSpec::Kind::None) {
      ++next_;
      return {};
    }
    if (type_head(type) != "Tensor" || spec.kind != InputSpec::Kind::Tensor)
      return make(type, path);
    Builder& b = machine_.builder;
    const std::string name = spec.name.empty() ? path : spec.name;
    if (!machine_.lowering.options().has_optional_type()) {
      b.note(NoteKind::Capture, cat("the input ", name,
                                    " cannot be left out, as this opset and "
                                    "target have no optional type"));
      return make(type, path);
    }
    // The tensor is taken out once, so that its uses need not know where it came from.
    const std::set<std::string> defined = axes_;
    Type declared = tensor_type(spec, name);
    axes_ = defined;
    Type present = declared;
    Dims absent = declared.shape;
    for (size_t i = 0; i < absent.size(); ++i) {
      if (absent[i].is_static() || defined.contains(*absent[i].symbol_name())) continue;
      present.shape[i] = b.graph().new_symbol();
      absent[i] = 0;
    }
    ++next_;
    declared.kind = Type::Kind::Optional;
    const Value optional = b.input(name, declared);
    const Value has_element = emit(Op::OptionalHasElement, {optional}, {}, Type{DType::Bool, {}});
    const Values payload = if_else(
        has_element, [&] { return Values{emit(Op::OptionalGetElement, {optional}, {}, present)}; },
        [&] { return Values{full(b, absent, 0, declared.dtype)}; });
    const TensorId tensor = machine_.tensor(payload[0]).arg().handle();
    inputs_.optionals.insert(tensor);
    return Datum::maybe(Arg::scalar_from(has_element), as_laid_out(tensor));
  }

  // The tensor of the spec that was taken last, with its example's layout.
  Arg as_laid_out(TensorId input) {
    const auto found = layouts_.find(next_ - 1);
    if (found == layouts_.end()) return input;
    const Value value = machine_.memory.read(input);
    Layout layout = found->second;
    if (!is_static(value.shape())) layout.sparse_strides.reset();
    return machine_.memory.add_view(input, {}, value, std::move(layout));
  }

  Type tensor_type(const InputSpec& spec, const std::string& name) {
    Type type{spec.dtype.value_or(DType::F32), {}};
    for (const AxisSpec& axis : spec.axes) {
      const std::string word = axis.name.empty() ? cat(name, "_", type.shape.size()) : axis.name;
      if (!axis.size) axes_.insert(word);
      type.shape.push_back(axis.size ? Dim(*axis.size) : Dim::symbol(word));
    }
    return type;
  }

  Datum make_leaf(const std::string& type, const std::string& path) {
    using Kind = InputSpec::Kind;
    const InputSpec& spec = peek(path);
    const bool is_open = type == "Any" || type == "Union" || type == "number";
    const bool is_number = type == "int" || type == "float" || type == "bool";
    const bool fits = is_open || (type == "Tensor" && spec.kind == Kind::Tensor) ||
                      (is_number && spec.kind != Kind::None && spec.axes.empty() &&
                       (type == "float" || is_integer_or_bool(spec.dtype.value_or(DType::I64))));
    if (!fits) fail(cat("the input ", spec, " does not fit ", path, ", whose type is ", type));
    ++next_;
    if (spec.kind == Kind::None) return {};
    Arg number = spec.kind == Kind::Float  ? Arg(spec.real)
                 : spec.kind == Kind::Bool ? Arg(spec.integer != 0)
                                           : Arg(spec.integer);
    if (!spec.fixed) {
      const std::string name = spec.name.empty() ? path : spec.name;
      const TensorId input = machine_.lowering.add_input(name, tensor_type(spec, name));
      if (spec.kind == Kind::Tensor && !is_number) return as_laid_out(input);
      number = Arg::scalar_from(machine_.memory.read(input));
    }
    return is_number ? machine_.compute(type, {number}) : number;
  }

  Interpreter& interpreter_;
  const InputLayouts& layouts_;
  Machine& machine_;
  const Function& method_;
  std::span<const Variable> parameters_, later_;
  Specs specs_;
  size_t next_ = 0;
  std::set<std::string> axes_;  // those that a required input defines
  ModelInputs inputs_;
};

}  // namespace

ModelInputs add_inputs(Interpreter& interpreter, const Function& method, const Pickled* traced,
                       const InputLayouts& layouts) {
  return InputMaker(interpreter, method, traced, layouts).run();
}

}  // namespace opcast::script
