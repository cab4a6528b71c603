#include "aten/rule.h"

#include <algorithm>
#include <set>
#include <utility>

#include "aten/parts/operand_checks.h"

namespace opcast {

#define FAMILY(name) void add_##name##_rules(LoweringRules& rules);
#include "lowering_families.def"
#undef FAMILY

namespace {

std::string qualified(std::string_view op) {
  return op.find("::") == std::string_view::npos ? cat("aten::", op) : std::string(op);
}

bool involves(const Arg& arg, bool (*is_wanted)(DType)) {
  switch (arg.kind()) {
    case Arg::Kind::Tensor:
      return is_wanted(arg.tensor().dtype());
    case Arg::Kind::DType:
      return is_wanted(arg.dtype());
    case Arg::Kind::Complex:
      return is_wanted(DType::C128);
    case Arg::Kind::List:
      return std::ranges::any_of(arg.items(),
                                 [&](const Arg& item) { return involves(item, is_wanted); });
    default:
      return false;
  }
}

template <typename Table>
const Rule* look_up(const Table& table, const Schema& schema) {
  auto found = table.find(schema.name + "." + schema.overload);
  if (found == table.end()) found = table.find(schema.name);
  return found == table.end() ? nullptr : &found->second;
}

template <typename Table>
void insert(Table& table, std::initializer_list<std::string_view> ops, const Rule& rule) {
  for (const std::string_view op : ops) {
    if (!table.emplace(qualified(op), rule).second) throw InternalError(cat(op, " has two rules"));
  }
}

}  // namespace

Call::Call(Builder& builder, const Schema& schema, Args arguments)
    : builder_(builder), schema_(schema), arguments_(std::move(arguments)) {}

const Arg& Call::at(size_t position) const {
  static const Arg none;
  return position < arguments_.size() ? arguments_[position] : none;
}

const Arg& Call::operator[](std::string_view name) const {
  size_t position = 0;
  while (position < schema_.parameters.size() && schema_.parameters[position].name != name)
    ++position;
  return at(position);
}

Value Call::tensor(std::string_view name) const {
  if (!has(name)) decline(cat("its argument ", name, " is missing"));
  return to_tensor(builder_, (*this)[name]);
}

Value Call::self() const { return to_tensor(builder_, at(0)); }

bool Call::flag(std::string_view name) const { return has(name) && (*this)[name].boolean(); }

int64_t Call::axis(std::string_view name, Value x) const {
  return wrap_axis((*this)[name].integer(), x.rank());
}

Arg Call::aten(std::string_view op, const Args& positional, const NamedArgs& named) const {
  NamedArgs arguments;
  for (const Arg& arg : positional) arguments.emplace_back("", arg);
  arguments.insert(arguments.end(), named.begin(), named.end());
  const std::string name = qualified(op);
  const bool names_overload = name.find('.') != std::string::npos;
  const Schema* schema = names_overload ? find_schema(name) : resolve_overload(name, arguments);
  if (schema == nullptr)
    decline(cat("no overload of ", name, " takes (", join(positional, ", "), ")"));
  return apply_rule(Call(builder_, *schema, bind_arguments(*schema, arguments)));
}

Value Call::call(std::string_view op, const Args& positional, const NamedArgs& named) const {
  return aten(op, positional, named).tensor();
}

void LoweringRules::add(std::string_view op, const Rule& rule) { insert(ordinary_, {op}, rule); }

void LoweringRules::add(std::initializer_list<std::string_view> ops, const Rule& rule) {
  insert(ordinary_, ops, rule);
}

void LoweringRules::add_complex(std::initializer_list<std::string_view> ops, const Rule& rule) {
  insert(complex_, ops, rule);
}

void LoweringRules::add_quantized(std::initializer_list<std::string_view> ops, const Rule& rule) {
  insert(quantized_, ops, rule);
}

const Rule* LoweringRules::find(const Call& call) const {
  for (const auto& [table, is_wanted] :
       {std::pair(&complex_, &is_complex), std::pair(&quantized_, &is_quantized)}) {
    for (const Arg& arg : call.arguments()) {
      if (!involves(arg, is_wanted)) continue;
      if (const Rule* rule = look_up(*table, call.schema())) return rule;
    }
  }
  return look_up(ordinary_, call.schema());
}

bool LoweringRules::has(const Schema& schema) const {
  return look_up(ordinary_, schema) != nullptr || look_up(complex_, schema) != nullptr ||
         look_up(quantized_, schema) != nullptr;
}

Strings LoweringRules::names() const {
  std::set<std::string> names;
  for (const Table* table : {&ordinary_, &complex_, &quantized_}) {
    for (const auto& entry : *table) names.insert(entry.first);
  }
  return {names.begin(), names.end()};
}

const LoweringRules& lowering_rules() {
  static const LoweringRules all = [] {
    LoweringRules rules;
#define FAMILY(name) add_##name##_rules(rules);
#include "lowering_families.def"
#undef FAMILY
    return rules;
  }();
  return all;
}

Arg apply_rule(const Call& call) {
  const Rule* rule = lowering_rules().find(call);
  if (rule == nullptr) decline(cat("opcast has no rule for ", call.schema().full_name()));
  check_operands(call);
  return (*rule)(call);
}

}  // namespace opcast
