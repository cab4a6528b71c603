#include "aten/placement.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "support/embedded.h"

namespace opcast {
namespace {

// The op's word in data/torch/memory.txt, or nothing; see tools/generate_memory_table.py.
std::string_view probed_habit(const Schema& schema) {
  static const auto table = [] {
    std::unordered_map<std::string_view, std::string_view> words;
    for (std::string_view text = embedded_file("torch/memory.txt"); !text.empty();) {
      const std::string_view line = text.substr(0, text.find('\n'));
      words.emplace(line.substr(0, line.find(' ')), line.substr(line.find(' ') + 1));
      text.remove_prefix(std::min(line.size() + 1, text.size()));
    }
    return words;
  }();
  // The operator database has no sample that shows these.
  if (is_one_of(schema, {"_convolution", "_convolution_mode"})) return "plain";
  if (is_one_of(schema, {"type_as", "einsum", "unsafe_split_with_sizes"})) return "shares";
  const auto found = table.find(schema.name);
  return found == table.end() ? std::string_view() : found->second;
}

// In the order of c10's codes.
enum class Format : uint8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };

Format format_of(const Arg& format, Format otherwise) {
  constexpr std::array<std::string_view, 4> kNames = {"contiguous_format", "preserve_format",
                                                      "channels_last", "channels_last_3d"};
  if (format.is_none()) return otherwise;
  const int64_t code = format.is(Arg::Kind::String)
                           ? std::ranges::find(kNames, format.string()) - kNames.begin()
                           : format.integer();
  require(code >= 0 && code < std::ssize(kNames), "unknown memory format");
  return static_cast<Format>(code);
}

void append_handles(const Arg& arg, std::vector<TensorId>& handles) {
  if (arg.is(Arg::Kind::Handle)) handles.push_back(arg.handle());
  if (!arg.is_list()) return;
  for (const Arg& item : arg.items()) append_handles(item, handles);
}

// One tensor among a call's results.
class Result {
 public:
  Result(Memory& memory, const Call& call, const Args& handles, Value value,
         std::optional<size_t> item, const ExportedValue* recorded)
      : memory_(memory),
        call_(call),
        schema_(call.schema()),
        operands_(handles_in(handles)),
        has_self_(!handles.empty() && handles.front().is(Arg::Kind::Handle)),
        value_(value),
        item_(item),
        recorded_(recorded) {}

  TensorId place() {
    const bool is_declared = has_self_ && schema_.parameters.front().may_alias &&
                             !schema_.results.empty() && schema_.results.front().may_alias;
    if (is_declared) return place_declared();
    return probed_habit(schema_) == "shares" ? place_undeclared() : copy();
  }

 private:
  TensorId self() const { return operands_.front(); }
  const Dims& shape_of(TensorId tensor) const { return memory_.type_of(tensor).shape; }
  ViewStep step() const { return {&schema_, call_.arguments(), item_}; }

  TensorId place_declared() {
    const bool keeps_type = value_.type() == memory_.type_of(self());
    if (is_one_of(schema_, {"to"})) return place_converted();
    if (is_one_of(schema_, {"contiguous"})) return place_contiguous();
    if (is_one_of(schema_, {"cpu", "positive", "lift_fresh", "resolve_conj", "resolve_neg", "real",
                            "conj", "flatten"}) &&
        keeps_type && (!is_complex(value_.dtype()) || !is_one_of(schema_, {"conj"}))) {
      return self();
    }
    if (!reshapes_or_copies(schema_)) return view_of(self(), step());
    // `ravel` makes its operand contiguous first, so it copies what `reshape` could view.
    if (is_one_of(schema_, {"ravel"}))
      return view_where(gaps_in(shape_of(self()), memory_.layout(self())), Layout::contiguous(1));
    const auto [gaps, layout] =
        reshaped_layout(shape_of(self()), memory_.layout(self()), value_.shape(), true);
    return view_where(gaps, layout);
  }

  TensorId place_converted() {
    if (value_.dtype() != memory_.type_of(self()).dtype || call_.flag("copy")) return copy();
    const Format format = format_of(call_["memory_format"], Format::Preserve);
    if (format == Format::Preserve) return self();
    // PyTorch compares the format with its guess at the operand's, which is rarely channels last.
    const bool looks_contiguous =
        (value_.rank() != 4 && value_.rank() != 5) || memory_.layout(self()).is_row_major();
    if (!looks_contiguous) return unsure({});
    return format == Format::Contiguous ? self() : copy();
  }

  TensorId place_contiguous() {
    const std::optional<Ints> order = format_order(call_["memory_format"], value_.rank());
    if (!order) decline("the memory format is for tensors of another rank");
    const Gaps gaps = gaps_in(shape_of(self()), memory_.layout(self()), *order);
    if (gaps == Dim(0)) return self();
    const TensorId tensor = view_where(gaps, Layout::dense(*order));
    if (gaps && !gaps->is_static()) memory_.mark_twins(tensor, self());
    return tensor;
  }

  TensorId place_undeclared() {
    if (is_one_of(schema_,
                  {"unsafe_chunk", "unsafe_split", "unsafe_split_with_sizes", "_unsafe_view"}) &&
        has_self_) {
      return view_of(self(), step());
    }
    if (is_one_of(schema_, {"atleast_1d", "atleast_2d", "atleast_3d", "broadcast_tensors"}) &&
        item_.value_or(0) < operands_.size()) {
      const TensorId operand = operands_[item_.value_or(0)];
      if (shape_of(operand) == value_.shape()) return operand;
      const Value source = memory_.read(operand);
      const bool expands = is_one_of(schema_, {"broadcast_tensors"});
      return view_of(
          operand, expands ? ViewStep{find_schema("aten::expand"), {source, value_.shape(), false}}
                           : ViewStep{find_schema("aten::view"), {source, value_.shape()}});
    }
    if (is_one_of(schema_, {"einsum"}) && operands_.size() > 1)
      return memory_.allocate(value_, recorded());
    if (is_one_of(schema_, {"meshgrid", "einsum"}) || item_) return unsure(recorded());
    // The others hand back their operand when they have nothing to do.
    if (!operands_.empty() && value_ == memory_.read(self())) return self();
    const auto may_be_equal = [](const Dim& a, const Dim& b) { return !known_different(a, b); };
    const bool may_be_idle = is_one_of(schema_, {"sum_to_size"}) &&
                             std::ranges::equal(shape_of(self()), value_.shape(), may_be_equal);
    return may_be_idle ? unsure(recorded()) : copy();
  }

  TensorId view_of(TensorId parent, ViewStep view) {
    Layout layout = view_layout(view, memory_.layout(parent), value_);
    return memory_.add_view(parent, std::move(view), value_, std::move(layout));
  }

  // A view of the first operand where `gaps` is 0, and elsewhere a copy.
  TensorId view_where(const Gaps& gaps, Layout layout) {
    if (!gaps || (!gaps->is_static() && is_quantized(value_.dtype())))
      return unsure(std::move(layout));
    if (gaps->is_static() && *gaps != 0) return memory_.allocate(value_, std::move(layout));
    return memory_.add_view(self(), step(), value_, std::move(layout), *gaps);
  }

  TensorId unsure(Layout layout) {
    const TensorId tensor = memory_.allocate(value_, std::move(layout));
    for (const TensorId operand : operands_) memory_.entangle(tensor, operand);
    return tensor;
  }

  TensorId copy() {
    const std::optional<Ints> order = order_of_copy();
    return memory_.allocate(value_, order ? Layout::dense(*order) : recorded());
  }

  // What capture saw holds at other sizes only if the operands' order is the same at all of them.
  Layout recorded() const {
    const auto is_settled = [&](TensorId operand) {
      return shape_of(operand).size() < 2 || memory_.layout(operand).order;
    };
    if (recorded_ == nullptr || !std::ranges::all_of(operands_, is_settled)) return {};
    return Layout::recorded(value_.shape(), recorded_->example_strides);
  }

  // Convolutions and their kin see channels last even where there is one channel.
  bool has_usual_order(TensorId operand) const {
    const Dims& shape = shape_of(operand);
    if (shape.size() < 2) return true;
    std::optional<Ints> order = memory_.layout(operand).order;
    if (order && shape.size() < 4) std::erase_if(*order, [&](int64_t i) { return shape[i] == 1; });
    return order && std::ranges::is_sorted(*order);
  }

  std::optional<Ints> order_of_copy() const {
    const Ints usual = axis_range(0, value_.rank());
    if (usual.size() < 2) return usual;
    if (format_of(call_["memory_format"], Format::Preserve) != Format::Preserve)
      return format_order(call_["memory_format"], value_.rank());
    if (is_one_of(schema_, {"to", "type_as"}) && has_self_) return order_after({self()});
    const std::string_view habit = probed_habit(schema_);
    if (is_one_of(schema_, {"rsub"})) return order_after({operands_.rbegin(), operands_.rend()});
    if (habit == "elementwise") return order_after(operands_);
    if (habit.empty()) return std::nullopt;
    // Few samples have the four axes that channels last needs, so only products are trusted there.
    const bool ignores_operands =
        habit == "contiguous" &&
        ((std::ranges::all_of(operands_, [&](TensorId x) { return shape_of(x).size() < 4; }) &&
          usual.size() < 4) ||
         is_one_of(schema_, {"linear", "matmul", "embedding", "repeat", "new_zeros", "new_ones",
                             "new_full", "new_empty", "softmax", "log_softmax", "layer_norm"}));
    const auto is_usual = [&](TensorId operand) { return has_usual_order(operand); };
    if (ignores_operands || std::ranges::all_of(operands_, is_usual)) return usual;
    return std::nullopt;
  }

  // An elementwise result orders two axes as the first operand does that is broadcast along
  // neither.
  std::optional<Ints> order_after(std::vector<TensorId> operands) const {
    Ints order = axis_range(0, value_.rank());
    std::erase_if(operands, [&](TensorId operand) { return shape_of(operand).size() < 2; });
    if (std::ranges::all_of(operands, [&](TensorId x) { return has_usual_order(x); })) return order;
    const std::optional<Ints>& first = memory_.layout(operands.front()).order;
    if (!first || shape_of(operands.front()) != value_.shape()) return std::nullopt;
    if (first->size() == order.size()) return first;
    // With no other operand to go by, leading axes of stride 0 stay where they are.
    const auto repeated = std::ssize(order) - std::ssize(*first);
    if (operands.size() > 1 || std::ranges::min(*first) < repeated) return std::nullopt;
    std::ranges::copy(*first, order.begin() + repeated);
    return order;
  }

  Memory& memory_;
  const Call& call_;
  const Schema& schema_;
  std::vector<TensorId> operands_;
  bool has_self_;
  Value value_;
  std::optional<size_t> item_;
  const ExportedValue* recorded_;
};

Arg place(Memory& memory, const Call& call, const Args& handles, const Arg& result,
          const ExportedValue* recorded, std::optional<size_t> item) {
  if (result.is(Arg::Kind::Tensor))
    return Result(memory, call, handles, result.tensor(), item, recorded).place();
  if (!result.is_list()) return result;
  Args items;
  for (size_t i = 0; i < result.items().size(); ++i) {
    const bool is_recorded = recorded != nullptr && i < recorded->items.size();
    items.push_back(place(memory, call, handles, result.items()[i],
                          is_recorded ? &recorded->items[i] : nullptr, i));
  }
  return items;
}

}  // namespace

Arg place_results(Memory& memory, const Call& call, const Args& handles, const Arg& result,
                  const ExportedValue* recorded) {
  return place(memory, call, handles, result, recorded, std::nullopt);
}

std::optional<Ints> format_order(const Arg& format, int64_t rank) {
  Ints order = axis_range(0, rank);
  const Format which = format_of(format, Format::Contiguous);
  if (which == Format::Contiguous || which == Format::Preserve) return order;
  if (rank != (which == Format::ChannelsLast ? 4 : 5)) return std::nullopt;
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

std::vector<TensorId> handles_in(const Arg& argument) {
  std::vector<TensorId> handles;
  append_handles(argument, handles);
  return handles;
}

}  // namespace opcast
