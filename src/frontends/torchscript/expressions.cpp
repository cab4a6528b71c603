#include <algorithm>
#include <charconv>
#include <limits>
#include <span>

#include "frontends/torchscript/interpreter.h"
#include "frontends/torchscript/lists.h"

namespace opcast::script {
namespace {

using Kind = Expression::Kind;

Datum global_name(const std::string& name) {
  if (name == "None") return {};
  if (name == "True" || name == "False") return Arg(name == "True");
  if (name == "inf") return Arg(std::numeric_limits<double>::infinity());
  if (name == "nan") return Arg(std::numeric_limits<double>::quiet_NaN());
  return Datum::name(name);
}

// "aten::add" for torch.add, "prim::dtype" for ops.prim.dtype, and "aten::int" for int.
std::string operator_name(const std::string& name) {
  if (name.starts_with("torch.")) return "aten::" + name.substr(6);
  const size_t dot = name.rfind('.');
  if (!name.starts_with("ops.") || dot < 4) return "aten::" + name;
  return name.substr(4, dot - 4) + "::" + name.substr(dot + 1);
}

bool admits_none(const Expression& type) {
  const std::string head = type_head(type);
  if (head == "Optional" || head == "NoneType" || head == "None" || head == "Any") return true;
  return head == "Union" &&
         std::ranges::any_of(std::span(type.operands).subspan(type.operands.empty() ? 0 : 1),
                             admits_none);
}

std::string type_of_plain(const Arg& plain) {
  switch (plain.kind()) {
    case Arg::Kind::None:
      return "NoneType";
    case Arg::Kind::Bool:
      return "bool";
    case Arg::Kind::Int:
      return "int";
    case Arg::Kind::Float:
      return "float";
    case Arg::Kind::Complex:
      return "complex";
    case Arg::Kind::String:
      return "str";
    case Arg::Kind::RuntimeScalar:
      return plain.tensor().dtype() == DType::Bool ? "bool" : "float";
    default:
      return "Tensor";
  }
}

}  // namespace

Datum Interpreter::evaluate(Frame& frame, const Expression& expression) {
  const Machine::Descent descent(machine_);
  switch (expression.kind) {
    case Kind::Name: {
      const Datum* found = frame.scope.find(expression.text);
      if (found == nullptr) return global_name(expression.text);
      return found->is(Datum::Kind::Either) ? machine_.refined(*found) : *found;
    }
    case Kind::Int:
      return Arg(expression.integer);
    case Kind::Float:
      return Arg(expression.real);
    case Kind::Complex:
      return Arg::complex(expression.real, expression.imaginary);
    case Kind::String:
      return Arg(expression.text);
    case Kind::Attribute:
      return attribute(evaluate(frame, expression.operands[0]), expression.text);
    case Kind::Subscript:
      return subscript(evaluate_all(frame, expression));
    case Kind::Call:
      return evaluate_call(frame, expression);
    case Kind::Tuple:
      return Datum::tuple(evaluate_all(frame, expression));
    case Kind::List:
      return machine_.list(evaluate_all(frame, expression));
    case Kind::Dict: {
      const Data entries = evaluate_all(frame, expression);
      Cell dict = Cell::of(Cell::Kind::Dict);
      for (size_t i = 0; i < entries.size(); i += 2) {
        machine_.spend(i / 16);
        dict.set(entries[i], entries[i + 1]);
      }
      return machine_.heap.add(std::move(dict));
    }
    case Kind::Keyword:
      break;
  }
  decline("a keyword argument is out of place");
}

Data Interpreter::evaluate_all(Frame& frame, const Expression& display) {
  Data items;
  for (const Expression& item : display.operands) items.push_back(evaluate(frame, item));
  return items;
}

Datum Interpreter::attribute(const Datum& owner, const std::string& name) {
  owner.check_usable();
  const Class* type = owner.tuple_type();
  if (owner.is(Datum::Kind::Name)) {
    if (owner.text() == "CONSTANTS") {
      size_t index = constants_.size();
      if (!name.empty()) std::from_chars(name.data() + 1, name.data() + name.size(), index);
      if (index >= constants_.size()) decline(cat("the archive lacks its constant ", name));
      return constants_[index];
    }
    type = owner.text().starts_with("__torch__.") ? library_.find_class(owner.text()) : nullptr;
    if (type == nullptr || type->base != "Enum") return Datum::name(owner.text() + "." + name);
  } else if (const Cell* object = machine_.cell_of(owner, Cell::Kind::Object)) {
    machine_.spend(object->keys.size() / 64);
    machine_.attribute_uses.try_emplace({owner.cell(), name}, FirstUse::Read);
    if (const Datum* found = object->find(Arg(name))) return *found;
    type = object->type;
  }
  if (type != nullptr && type->base == "Enum" && owner.is(Datum::Kind::Tuple)) {
    return owner.items().at(name == "name" ? 0 : 1);
  }
  const Variable* field = type == nullptr ? nullptr : type->field(name);
  if (field != nullptr && owner.is(Datum::Kind::Tuple)) {
    return item_at(machine_, owner, field - type->fields.data());
  }
  if (field == nullptr || !field->value) decline(cat("there is no attribute ", name));
  const Datum value = evaluate_alone(*field->value);
  return type->base == "Enum" ? Datum::tuple({Arg(name), value}, type) : value;
}

Datum Interpreter::evaluate_call(Frame& frame, const Expression& call) {
  if (std::optional<Datum> result = special_form(frame, call)) return *result;
  const Expression& callee = call.operands[0];
  const bool has_owner = callee.kind == Kind::Attribute;
  const Datum subject = evaluate(frame, has_owner ? callee.operands[0] : callee);
  Data arguments;
  Keywords keywords;
  for (const Expression& operand : std::span(call.operands).subspan(1)) {
    if (operand.kind == Kind::Keyword) {
      keywords.emplace_back(operand.text, evaluate(frame, operand.operands[0]));
    } else {
      arguments.push_back(evaluate(frame, operand));
    }
  }
  locate(frame, call.offset);
  if (!subject.is(Datum::Kind::Either)) subject.check_usable();
  if (subject.is(Datum::Kind::Name)) {
    return call_named(has_owner ? subject.text() + "." + callee.text : subject.text(),
                      std::move(arguments), keywords);
  }

  return call_method(subject, has_owner ? callee.text : "forward", std::move(arguments), keywords);
}

// The calls that take a type, or that work on the evaluator's own terms.
std::optional<Datum> Interpreter::special_form(Frame& frame, const Expression& call) {
  const std::vector<Expression>& operands = call.operands;
  if (operands[0].kind != Kind::Name || frame.scope.find(operands[0].text) != nullptr)
    return std::nullopt;
  const std::string& name = operands[0].text;
  if (name == "uninitialized") return Datum::undefined();
  if (operands.size() != 3) return std::nullopt;
  if (name == "isinstance") return is_instance(evaluate(frame, operands[1]), operands[2]);
  if (name == "getattr") {
    return attribute(evaluate(frame, operands[1]), evaluate(frame, operands[2]).text());
  }
  if (name != "annotate" && name != "unchecked_cast") return std::nullopt;
  const Datum value = evaluate(frame, operands[2]);
  locate(frame, call.offset);
  if (value.is(Datum::Kind::Maybe) && !admits_none(operands[1])) return value.items()[1];
  const std::string type = type_head(operands[1]);
  if (value.is_tensor() && (type == "int" || type == "float" || type == "number")) {
    return call_builtin(machine_, type == "number" ? "aten::item" : "aten::" + type, {value}, {});
  }
  return value;
}

// Of a ModuleList or a ModuleDict too.
Datum Interpreter::subscript(const Data& operands) {
  const Cell* container = machine_.cell_of(operands[0], Cell::Kind::Object);
  if (container == nullptr || operands.size() != 2) {
    return call_builtin(machine_, "aten::__getitem__", operands, {});
  }
  if (operands[1].is_string()) return attribute(operands[0], operands[1].known_text());
  Data modules;
  while (const Datum* module = container->find(Arg(cat(modules.size())))) {
    machine_.spend(1 + container->keys.size() / 64);
    modules.push_back(*module);
  }
  const Dim index = operands[1].arg().dim();
  if (index.is_static() || modules.empty()) return item_at(machine_, Datum::tuple(modules), index);
  Datum picked = modules.back();
  for (int64_t i = std::ssize(modules) - 2; i >= 0; --i) {
    picked = Datum::either(machine_.compute("eq", {mod(index, std::ssize(modules)), i}),
                           modules[static_cast<size_t>(i)], picked,
                           "a module that is picked at run time can only be called");
  }
  return picked;
}

Datum Interpreter::call_named(const std::string& name, Data arguments, const Keywords& keywords) {
  if (name == "fork" && arguments.size() == 1) return arguments[0];
  if (!name.starts_with("__torch__.")) {
    return call_builtin(machine_, operator_name(name), arguments, keywords);
  }
  // The fused kernels compute what the plain code beside them does, as it runs in torch.export.
  if (python_name(name) == "torch.backends.mha.get_fastpath_enabled") return Arg(false);
  if (const Function* function = library_.find_function(name)) {
    return call(*function, std::move(arguments), keywords);
  }
  const bool is_new = name.ends_with(".__new__");
  const Class* type = library_.find_class(is_new ? name.substr(0, name.rfind('.')) : name);
  if (type == nullptr) decline(cat("the archive has no code for ", python_name(name)));
  if (type->base == "NamedTuple") return Datum::tuple(std::move(arguments), type);
  Cell object = Cell::of(Cell::Kind::Object);
  object.type = type;
  Datum instance = machine_.heap.add(std::move(object));
  if (!is_new) call_method(instance, "__init__", std::move(arguments), keywords);
  return instance;
}

Arg Interpreter::is_instance(const Datum& datum, const Expression& type) {
  const Machine::Descent descent(machine_);
  datum.check_usable();
  const std::string head = type_head(type);
  std::span<const Expression> inner = type.operands;
  if (type.kind == Kind::Subscript) inner = inner.subspan(1);
  if (type.kind == Kind::Tuple || head == "Union" || head == "Optional") {
    Arg any = head == "Optional" ? is_none(machine_, datum) : Arg(false);
    for (const Expression& choice : inner) {
      any = machine_.compute("or_", {any, is_instance(datum, choice)});
    }
    return any;
  }
  if (head == "Any") return true;
  if (head == "NoneType" || head == "None") return is_none(machine_, datum);
  if (datum.is(Datum::Kind::Maybe)) {
    return machine_.compute("and_", {datum.items()[0].arg(), is_instance(datum.items()[1], type)});
  }
  if (datum.is(Datum::Kind::Plain)) {
    return head == "number" ? datum.is_number() : head == type_of_plain(datum.arg());
  }
  if (datum.is(Datum::Kind::Tuple)) {
    if (head != "Tuple")
      return head == "tuple" || (datum.tuple_type() && datum.tuple_type()->name == head);
    Arg all = inner.size() == datum.items().size();
    for (size_t i = 0; i < std::min(inner.size(), datum.items().size()); ++i) {
      all = machine_.compute("and_", {all, is_instance(datum.items()[i], inner[i])});
    }
    return all;
  }
  const Cell& cell = machine_.heap[datum.cell()];
  if (cell.kind == Cell::Kind::Object) return cell.type->name == head;
  const bool is_list = cell.kind == Cell::Kind::List;
  if (head != (is_list ? "List" : "Dict")) return head == (is_list ? "list" : "dict");
  if (!cell.has_known_items() && !inner.empty())
    return is_instance(item_at(machine_, datum, 0), inner.back());
  return cell.items.empty() || inner.empty() ? Arg(true) : is_instance(cell.items[0], inner.back());
}

}  // namespace opcast::script
