#include "frontends/onnx/call.h"

#include <algorithm>

#include "builder/infer.h"
#include "frontends/onnx/importer.h"
#include "frontends/onnx/read_tensor.h"
#include "targets/table_text.h"

namespace opcast::onnx {

#define FAMILY(name) void add_##name##_rules(Rules& rules);
#include "onnx_families.def"
#undef FAMILY

bool Call::wants(size_t output) const {
  return output < node.outputs.size() && !node.outputs[output].empty();
}

bool Call::flag(std::string_view name, bool otherwise) const {
  return attributes.int_or(name, otherwise ? 1 : 0) != 0;
}

int64_t Call::axis(int64_t otherwise, int64_t rank) const {
  require(rank > 0, "a scalar has no axis");
  return wrap_axis(attributes.int_or("axis", otherwise), rank);
}

std::optional<DType> Call::dtype(std::string_view name) const {
  const int64_t code = attributes.int_or(name, 0);
  if (code == 0) return std::nullopt;
  if (const std::optional<DType> found = element_type(code)) return found;
  decline_type(cat("its attribute '", name, "'"), element_type_name(code));
}

Attributes Call::only(std::initializer_list<const char*> names) const {
  Attributes kept;
  for (const char* name : names) {
    if (const Attribute* value = attributes.find(name)) kept.set(name, *value);
  }
  return kept;
}

Value Call::list(size_t index, std::string_view name) const {
  if (const Value given = (*this)[index]) {
    return importer.known_sizes().as_int64(given.rank() == 1 ? given : flatten(given));
  }
  const Attribute* attribute = attributes.find(name);
  if (attribute == nullptr) return {};
  const bool is_one = attribute->kind() == Attribute::Kind::Int;
  return b.ints(is_one ? Ints{attribute->as_int()} : attribute->as_ints());
}

Op Call::op() const {
  const std::optional<Op> found = op_from_name(node.op_type);
  check_invariant(found.has_value(), "a rule asked for an op that the IR lacks");
  return found.value_or(Op::Identity);
}

void Rules::add(std::string_view names, Rule rule) {
  for (const std::string_view name : split_text(names, ' ')) {
    check_invariant(rules_.emplace(name, rule).second, "an ONNX op has two rules");
  }
}

Rule Rules::find(const std::string& name) const {
  const auto found = rules_.find(name);
  return found == rules_.end() ? nullptr : found->second;
}

const Rules& rules() {
  static const Rules kRules = [] {
    Rules all;
#define FAMILY(name) add_##name##_rules(all);
#include "onnx_families.def"
#undef FAMILY
    return all;
  }();
  return kRules;
}

Values as_written(const Call& c) { return emit_sized(c.op(), c.inputs, c.attributes); }

Values emit_sized(Op op, const Values& inputs, const Attributes& attributes) {
  if (inputs.empty()) throw IllTyped("a required operand is missing");
  Builder& b = inputs.front().builder();
  Types types = infer_types(b.graph(), op, inputs, attributes);
  const auto is_given = [&](const Dim& symbol) {
    const auto mentions = [&](const Dim& dim) {
      return std::ranges::count(dim.symbols(), symbol) != 0;
    };
    return !is_anonymous(symbol) || std::ranges::any_of(inputs, [&](Value input) {
      return input && (std::ranges::any_of(input.shape(), mentions) ||
                       (input.contents() && std::ranges::any_of(*input.contents(), mentions)));
    });
  };
  for (Type& type : types) {
    for (Dim& size : type.shape) {
      if (size.is_static() || size.symbol_name() != nullptr) continue;
      if (!std::ranges::all_of(size.symbols(), is_given)) size = b.graph().new_symbol();
    }
  }
  return b.emit_typed(op, inputs, attributes, std::move(types));
}

Dims sizes_in(Value list) {
  constexpr int64_t kLongest = 128;
  if (std::optional<Dims> known = known_elements(list)) return *known;
  require(list.rank() == 1 && list.dim(0).value() <= kLongest, "a list of sizes is too long");
  Dims sizes;
  for (int64_t i = 0; i < list.dim(0).value(); ++i) {
    sizes.push_back(list.builder().as_dim(select(list, 0, i), {0, Interval::kMax}));
  }
  return sizes;
}

std::optional<Ints> constant_axes(Value axes, int64_t rank) {
  if (axes.numel() == 0) return Ints();
  if (axes.constant() == nullptr) return std::nullopt;
  require(rank > 0, "a scalar has no axis");
  Ints wrapped = axes.constant()->ints();
  for (int64_t& axis : wrapped) axis = wrap_axis(axis, rank);
  return wrapped;
}

Value placed_on_axes(Value defaults, Value axes, Value values) {
  const int64_t rank = defaults.dim(0).value();
  require(!known_different(axes.numel(), values.numel()), "it needs one value for each axis");
  const std::optional<Ints> fixed = constant_axes(axes, rank);
  if (!fixed) return scatter_elements(defaults, axes, values, 0);
  Ints sources = axis_range(0, rank);
  for (size_t i = 0; i < fixed->size(); ++i) sources[(*fixed)[i]] = rank + static_cast<int64_t>(i);
  return gather(concat({defaults, values}, 0), axes.builder().ints(sources), 0);
}

Value along_axis(Value axis, int64_t rank, const std::function<Value(int64_t)>& along) {
  require(rank > 0, "a scalar has no axis");
  if (const std::optional<Ints> fixed = constant_axes(as_scalar(axis), rank))
    return along(fixed->front());
  const Value wrapped = remainder(cast(as_scalar(axis), DType::I64), rank);
  const std::function<Values(int64_t)> from = [&](int64_t first) -> Values {
    if (first == rank - 1) return {along(first)};
    return if_else(
        equal(wrapped, first), [&] { return Values{along(first)}; },
        [&] { return from(first + 1); });
  };
  return from(0).front();
}

Value as_scalar(Value x) { return x ? reshape(x, {}) : x; }

Value lined_up(Value vector, int64_t axis, int64_t rank) {
  if (vector.numel() == 1) return as_scalar(vector);
  return unsqueeze(vector, axis_range(vector.rank(), rank - axis));
}

}  // namespace opcast::onnx
