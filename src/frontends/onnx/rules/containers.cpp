// Sequences and optionals.
#include "frontends/onnx/importer.h"
#include "frontends/onnx/sequences.h"

namespace opcast::onnx {
namespace {

// It is anonymous, and no other symbol has its name.
const Dim& open_size() {
  static const Dim kSize = Dim::symbol("anon__open");
  return kSize;
}

Type sequence_of(Type item) {
  item.kind = Type::Kind::Sequence;
  return item;
}

// The items of a sequence that was built right here, which then need not be built at all.
std::optional<Values> items_of(Value sequence) {
  if (const Node* built = sequence.produced_by(Op::SequenceConstruct)) return built->inputs;
  return sequence.produced_by(Op::SequenceEmpty) ? std::optional(Values()) : std::nullopt;
}

// A constant position in [0, count + extra), if the operand is one.
std::optional<int64_t> position_in(Value position, int64_t count, int64_t extra) {
  if (!position) return count + extra - 1;
  if (position.constant() == nullptr) return std::nullopt;
  const int64_t given = as_scalar(position).constant()->ints().front();
  require(given >= -count && given < count + extra, "the position is outside the sequence");
  return given < 0 ? given + count : given;
}

Values inserted(const Call& c) {
  constexpr int64_t kMostItems = 256;
  if (std::optional<Values> items = items_of(c[0]); items && std::ssize(*items) < kMostItems) {
    if (const std::optional<int64_t> position = position_in(c[2], std::ssize(*items), 1)) {
      items->insert(items->begin() + *position, c[1]);
      return {emit(Op::SequenceConstruct, *items)};
    }
  }
  if (!is_open_sequence(c[0].type())) return as_written(c);
  return {emit(Op::SequenceInsert, c.inputs, {}, sequence_of(c[1].type()))};
}

Values item_at(const Call& c) {
  if (const std::optional<Values> items = items_of(c[0])) {
    if (const std::optional<int64_t> position = position_in(c[1], std::ssize(*items), 0))
      return {items->at(*position)};
  }
  return as_written(c);
}

Values length_of(const Call& c) {
  const std::optional<Values> items = items_of(c[0]);
  return items ? Values{c.b.integer(std::ssize(*items))} : as_written(c);
}

Values joined_items(const Call& c) {
  const std::optional<Values> items = items_of(c[0]);
  if (!items) return as_written(c);
  return {c.flag("new_axis") ? stack(*items, c.integer("axis"))
                             : concat(*items, c.integer("axis"))};
}

Values split_into_items(const Call& c) {
  constexpr int64_t kMostItems = 256;
  const Value x = c[0];
  const int64_t axis = c.axis(0, x.rank());
  const Tensor* given = c[1] ? c[1].constant() : nullptr;
  Dims lengths;
  if (given != nullptr && given->rank() == 1) {
    lengths = to_dims(given->ints());
  } else if (x.dim(axis).is_static() && (!c[1] || given != nullptr)) {
    const int64_t each = c[1] ? as_scalar(c[1]).constant()->ints().front() : 1;
    require(each > 0, "the length of the parts must be positive");
    for (int64_t left = x.dim(axis).value(); left > 0 && std::ssize(lengths) <= kMostItems;
         left -= each)
      lengths.emplace_back(std::min(left, each));
  }
  if (lengths.empty() || std::ssize(lengths) > kMostItems) return as_written(c);
  Values items = split(x, axis, lengths);
  for (Value& item : items) item = c[1] || c.flag("keepdims", true) ? item : squeeze(item, {axis});
  return {emit(Op::SequenceConstruct, items)};
}

Values optional_of(const Call& c) {
  if (c[0]) {
    if (c[0].type().kind != Type::Kind::Tensor) decline_type("its result", "optional sequence");
    return {emit(Op::Optional, c.inputs)};
  }
  const auto stated = c.bound.find("type");
  if (stated == c.bound.end() || !stated->second.attribute->type) throw IllTyped("it has no type");
  std::optional<Type> type = c.importer.type_of(*stated->second.attribute->type);
  if (!type || type->kind != Type::Kind::Tensor)
    decline_type("its result", "optional sequence, or optional of unknown rank");
  type->kind = Type::Kind::Optional;
  return c.b.emit_typed(Op::Optional, {}, {}, {*type});
}

// From opset 18, these two take a plain tensor or sequence too.
Values has_element(const Call& c) {
  if (!c[0] || c[0].type().kind != Type::Kind::Optional)
    return {c.b.integer(c[0] ? 1 : 0, DType::Bool)};
  const Node* made = c[0].produced_by(Op::Optional);
  return made != nullptr ? Values{c.b.integer(made->input(0) ? 1 : 0, DType::Bool)} : as_written(c);
}

Values element_of(const Call& c) {
  if (c[0].type().kind != Type::Kind::Optional) return {c[0]};
  const Node* made = c[0].produced_by(Op::Optional);
  return made != nullptr && made->input(0) ? made->inputs : as_written(c);
}

}  // namespace

Value empty_sequence(Builder& b, const Type& item) {
  return b.emit_typed(Op::SequenceEmpty, {}, {}, {sequence_of(item)}).front();
}

Value open_sequence(Builder& b, DType dtype) { return empty_sequence(b, {dtype, {open_size()}}); }

bool is_open_sequence(const Type& type) {
  return type.kind == Type::Kind::Sequence && type.shape == Dims{open_size()};
}

void add_containers_rules(Rules& rules) {
  rules.add("SequenceEmpty", [](const Call& c) {
    return Values{open_sequence(c.b, c.dtype("dtype").value_or(DType::F32))};
  });
  rules.add("SequenceConstruct SequenceErase", as_written);
  rules.add("SequenceInsert", inserted);
  rules.add("SequenceAt", item_at);
  rules.add("SequenceLength", length_of);
  rules.add("ConcatFromSequence", joined_items);
  rules.add("SplitToSequence", split_into_items);
  rules.add("Optional", optional_of);
  rules.add("OptionalHasElement", has_element);
  rules.add("OptionalGetElement", element_of);
}

}  // namespace opcast::onnx
