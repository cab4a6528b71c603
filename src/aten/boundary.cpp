// The graph's inputs and outputs: the model's own, its mutated inputs and its state.
#include <algorithm>
#include <utility>

#include "aten/lowering.h"
#include "support/json_text.h"

namespace opcast {
namespace {

// An input is taken to be laid out like its example at every size, or else to be contiguous.
Layout input_layout(const Dims& shape, const Ints& example_strides) {
  Dims sizes;
  for (const Dim& size : shape) sizes.emplace_back(size.example().value_or(0));
  Layout layout = Layout::recorded(sizes, example_strides);
  if (!is_static(shape)) layout.sparse_strides.reset();
  return layout.order ? layout : Layout::contiguous(std::ssize(shape));
}

}  // namespace

TensorId Lowering::add_input(std::string name, Type type, const Ints& example_strides) {
  const Value value = builder_.input(name, std::move(type));
  const TensorId tensor = memory_.allocate(value, input_layout(value.shape(), example_strides));
  inputs_.push_back({std::move(name), value, value, memory_.duplicate(tensor)});
  return tensor;
}

Value Lowering::add_weight(const std::string& name, const Tensor& tensor) {
  if (is_complex(tensor.dtype())) {
    Ints shape = tensor.shape();
    shape.push_back(2);
    std::vector<std::byte> bytes(tensor.bytes());
    tensor.read(0, tensor.numel(), bytes.data());
    const DType part = tensor.dtype() == DType::C64 ? DType::F32 : DType::F64;
    return as_complex(add_weight(name, Tensor::from_bytes(part, shape, std::move(bytes))));
  }
  if (options_.open_weights == nullptr || name.empty()) return builder_.constant(tensor, name);
  for (const auto& [tied, value] : open_weights_) {
    if (&tied.elements() == &tensor.elements() && tied.same_as(tensor)) return value;
  }
  options_.open_weights->emplace(name, tensor);
  return open_weights_
      .emplace_back(tensor, builder_.input(name, {tensor.dtype(), to_dims(tensor.shape())}))
      .second;
}

Value Lowering::add_state(const std::string& name, const Tensor& initial) {
  if (options_.state_io) return add_state(name, Type{initial.dtype(), to_dims(initial.shape())});
  builder_.diagnostics().note(NoteKind::State,
                              cat("the model changes ", name,
                                  ", which starts from its saved value on each call of the "
                                  "file; state_io (--state-io) makes it an input"));
  const Value value = builder_.constant(initial, name);
  states_.push_back({name, value, value});
  return value;
}

Value Lowering::add_state(const std::string& name, Type type) {
  const Value value = builder_.input(name, std::move(type));
  states_.push_back({name, value, value});
  return value;
}

void Lowering::set_state(const std::string& name, Value value) {
  const auto state = std::ranges::find(states_, name, &Mutable::name);
  check_invariant(state != states_.end(), "a state is set before it is added");
  state->last = value;
}

void Lowering::add_output(std::string name, Value value) {
  builder_.graph().body.results.push_back(value);
  builder_.graph().output_names.push_back(std::move(name));
}

void Lowering::finish() {
  Graph& graph = builder_.graph();
  Strings& names = graph.output_names;
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i].empty()) names[i] = names.size() == 1 ? "output" : cat("output_", i);
  }
  for (Mutable& input : inputs_) input.last = memory_.read(input.tensor);
  std::erase_if(inputs_, [&](const Mutable& input) {
    return input.last == input.initial || !memory_.is_usually_written(input.tensor);
  });
  for (const auto& [key, changed] :
       {std::pair("opcast.mutated_inputs", &inputs_), std::pair("opcast.states", &states_)}) {
    Strings changed_names;
    for (const Mutable& item : *changed) {
      add_output(item.name + ".out", item.last);
      changed_names.push_back(item.name);
    }
    if (!changed_names.empty())
      graph.metadata.emplace_back(key, json_array_of(changed_names).text());
  }
}

}  // namespace opcast
