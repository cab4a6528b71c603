// LSTM, GRU and plain recurrent layers, and their cells.
#include <optional>
#include <vector>

#include "aten/parts/packed_sequence.h"
#include "aten/rule.h"

namespace opcast {
namespace {

enum class Cell : uint8_t { Lstm, Gru, Tanh, Relu };

// Of one direction of one layer. The last three may be null.
struct Weights {
  Value input, hidden, input_bias, hidden_bias, projection;
  // In place of those if the layer is quantized: two packed weights, and `reduce_range`.
  Args packed = {};
};

struct LayerResult {
  Value output;   // [time, batch, directions * features]
  Values states;  // the hidden state, then an LSTM's cell state: [directions, batch, features]
};

Value sigmoid(Value x) { return unary(Op::Sigmoid, x); }
Value tanh(Value x) { return unary(Op::Tanh, x); }

Values equal_parts(Value x, int64_t axis, int64_t count) {
  return split(x, axis, Dims(count, floor_div(x.dim(axis), count)));
}

Value packed_linear(const Call& c, Value x, const Arg& packed, const Arg& reduce_range) {
  return is_quantized(packed.items().at(0).tensor().dtype())
             ? c.call("quantized::linear_dynamic", {x, packed, reduce_range})
             : c.call("quantized::linear_dynamic_fp16", {x, packed});
}

Value input_gates(const Call& c, Value x, const Weights& w) {
  return w.packed.empty() ? c.call("linear", {x, w.input, w.input_bias})
                          : packed_linear(c, x, w.packed[0], w.packed[2]);
}

// One step. `from_input` is the input's share of the gates.
Values advance(const Call& c, Cell cell, Value from_input, const Values& states, const Weights& w) {
  require(states.size() == (cell == Cell::Lstm ? 2U : 1U), "the number of states is wrong");
  const Value from_hidden = w.packed.empty()
                                ? c.call("linear", {states[0], w.hidden, w.hidden_bias})
                                : packed_linear(c, states[0], w.packed[1], w.packed[2]);
  if (cell == Cell::Gru) {
    const Values x = equal_parts(from_input, -1, 3);
    const Values h = equal_parts(from_hidden, -1, 3);
    const Value candidate = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);
    return {candidate + sigmoid(x[1] + h[1]) * (states[0] - candidate)};
  }
  const Value sum = from_input + from_hidden;
  if (cell != Cell::Lstm) return {unary(cell == Cell::Tanh ? Op::Tanh : Op::Relu, sum)};
  const Values gates = equal_parts(sum, -1, 4);
  const Value memory = sigmoid(gates[1]) * states[1] + sigmoid(gates[0]) * tanh(gates[2]);
  const Value hidden = sigmoid(gates[3]) * tanh(memory);
  return {w.projection ? c.call("linear", {hidden, w.projection}) : hidden, memory};
}

Arg lower_cell(const Call& c, Cell cell) {
  const Weights w =
      c["w_ih"].is_list()
          ? Weights{.packed = {c["w_ih"], c["w_hh"], true}}
          : Weights{c.tensor("w_ih"), c.tensor("w_hh"), c["b_ih"].tensor(), c["b_hh"].tensor(), {}};
  const Values states = advance(c, cell, input_gates(c, c.self(), w), c["hx"].tensors(), w);
  return states.size() == 1 ? Arg(states.front()) : Arg(states);
}

// One direction as a Loop. `present` is [time, batch], or null if nothing is padding.
LayerResult loop_direction(const Call& c, Cell cell, Value x, const Values& initial,
                           const Weights& w, Value present, bool backwards) {
  const auto in_order = [&](Value steps) { return backwards ? flip(steps, {0}) : steps; };
  const Value inputs = in_order(input_gates(c, x, w));
  if (present) present = unsqueeze(in_order(present), {2});
  Values results = loop(c.builder(), c.builder().size(x.dim(0)), Value(), initial,
                        [&](Value time, const Values& states) {
                          Values next = advance(c, cell, gather(inputs, time, 0), states, w);
                          for (size_t i = 0; i < next.size(); ++i) {
                            if (present)
                              next[i] = where(gather(present, time, 0), next[i], states[i]);
                          }
                          return LoopStep{next, {next.front()}, Value()};
                        });
  const Value output = in_order(results.back());
  results.pop_back();
  return {output, results};
}

// The layer's own states start at `row` of `initial`.
LayerResult loop_layer(const Call& c, Cell cell, Value x, const Values& initial, int64_t row,
                       const std::vector<Weights>& directions, Value present) {
  Values outputs;
  std::vector<Values> finals(initial.size());
  for (int64_t d = 0; d < std::ssize(directions); ++d) {
    Values states;
    for (const Value state : initial) states.push_back(select(state, 0, row + d));
    const LayerResult run = loop_direction(c, cell, x, states, directions[d], present, d == 1);
    outputs.push_back(run.output);
    for (size_t i = 0; i < finals.size(); ++i) finals[i].push_back(run.states[i]);
  }
  LayerResult result{concat(outputs, 2), {}};
  for (const Values& state : finals) result.states.push_back(stack(state, 0));
  return result;
}

// PyTorch's gates are (input, forget, cell, output) and (reset, update, new).
Value in_onnx_order(Cell cell, Value gates) {
  if (cell != Cell::Lstm && cell != Cell::Gru) return gates;
  const Ints order = cell == Cell::Lstm ? Ints{0, 3, 1, 2} : Ints{1, 0, 2};
  const Dim width = floor_div(gates.dim(0), std::ssize(order));
  Values parts;
  for (const int64_t gate : order) parts.push_back(narrow(gates, 0, width * gate, width));
  return concat(parts, 0);
}

// Null for a state of zeros, which is ONNX's default.
Value unless_zero(Value state) {
  Value source = state;
  while (Node* slice = source.produced_by(Op::Slice)) source = slice->input(0);
  if (const Node* filled = source.produced_by(Op::ConstantOfShape)) {
    const Attribute* value = filled->attributes.find("value");
    if (value == nullptr || value->as_tensor().floats() == Floats{0}) return {};
  }
  return state;
}

LayerResult fused_layer(Cell cell, Value x, const Values& initial,
                        const std::vector<Weights>& directions, Value lengths) {
  Values input_weights;
  Values hidden_weights;
  Values biases;
  for (const Weights& w : directions) {
    require(w.input.rank() == 2 && w.hidden.rank() == 2 &&
                !known_different(w.input.dim(0), w.hidden.dim(0)) &&
                !known_different(w.input.dim(1), x.dim(2)),
            "the weights do not fit the input");
    input_weights.push_back(in_onnx_order(cell, w.input));
    hidden_weights.push_back(in_onnx_order(cell, w.hidden));
    if (!w.input_bias) continue;
    biases.push_back(
        concat({in_onnx_order(cell, w.input_bias), in_onnx_order(cell, w.hidden_bias)}, 0));
  }
  Values operands{x, stack(input_weights, 0), stack(hidden_weights, 0),
                  biases.empty() ? Value() : stack(biases, 0),
                  lengths ? cast(lengths, DType::I32) : Value()};
  const int64_t count = std::ssize(directions);
  const int64_t width = directions.front().hidden.dim(1).value();
  Types types{{x.dtype(), {x.dim(0), count, x.dim(1), width}}};
  for (const Value state : initial) {
    operands.push_back(unless_zero(state));
    types.push_back({x.dtype(), {count, x.dim(1), width}});
  }
  Attributes attributes{{"hidden_size", width}};
  if (count == 2) attributes.set("direction", "bidirectional");
  if (cell == Cell::Gru) attributes.set("linear_before_reset", 1);
  if (cell == Cell::Relu) attributes.set("activations", Strings(count, "Relu"));
  const Op op = cell == Cell::Lstm ? Op::LSTM : (cell == Cell::Gru ? Op::GRU : Op::RNN);
  const Values results = x.builder().emit_typed(op, operands, attributes, types);
  const Value output =
      count == 1 ? squeeze(results[0], {1})
                 : reshape(swap_axes(results[0], 1, 2), {x.dim(0), x.dim(1), count * width});
  return {output, {results.begin() + 1, results.end()}};
}

// By layer, then by direction.
std::vector<std::vector<Weights>> weights_of(const Call& c) {
  const Args& all = c["params"].items();
  const int64_t layers = c["num_layers"].integer();
  const int64_t directions = c.flag("bidirectional") ? 2 : 1;
  const bool is_packed = !all.empty() && all[0].is_list();
  const int64_t plain = is_packed ? 1 : c.flag("has_biases") ? 4 : 2;
  require(layers > 0 && layers <= std::ssize(all), "the weights do not fit the number of layers");
  const int64_t each = std::ssize(all) / (layers * directions);
  require(each == plain || each == plain + 1, "the weights do not fit the number of layers");
  std::vector<std::vector<Weights>> result(layers);
  for (int64_t i = 0; i < layers * directions; ++i) {
    if (is_packed) {
      require(all[i].items().size() == 3, "its packed weight is for another kind of layer");
      result[i / directions].push_back({.packed = all[i].items()});
      continue;
    }
    const auto at = [&](int64_t k, bool exists) {
      return exists ? all[i * each + k].tensor() : Value();
    };
    result[i / directions].push_back(
        {at(0, true), at(1, true), at(2, plain == 4), at(3, plain == 4), at(plain, each > plain)});
  }
  return result;
}

Arg lower_layers(const Call& c, Cell cell) {
  const Values initial = c["hx"].tensors();
  require(initial.size() == (cell == Cell::Lstm ? 2U : 1U), "the number of states is wrong");
  std::optional<Packing> packing;
  if (c.has("batch_sizes")) packing.emplace(c.tensor("batch_sizes"), initial.front().dim(1));
  Value x = packing ? packing->unpack(c.tensor("data")) : c.self();
  require(x.rank() == 3, "the input needs a time, a batch and a feature axis");
  if (c.flag("batch_first")) x = swap_axes(x, 0, 1);

  std::vector<Values> finals(initial.size());
  int64_t row = 0;
  for (const std::vector<Weights>& directions : weights_of(c)) {
    if (row > 0) x = c.call("dropout", {x, c["dropout"], c["train"]});
    Values states;
    for (const Value state : initial)
      states.push_back(narrow(state, 0, row, std::ssize(directions)));
    // ONNX's layers have no projection, and no integer weights.
    const LayerResult layer =
        directions.front().projection || !directions.front().packed.empty()
            ? loop_layer(c, cell, x, initial, row, directions,
                         packing ? packing->present() : Value())
            : fused_layer(cell, x, states, directions, packing ? packing->lengths() : Value());
    x = layer.output;
    for (size_t i = 0; i < finals.size(); ++i) finals[i].push_back(layer.states[i]);
    row += std::ssize(directions);
  }

  if (packing) x = reshape(packing->pack(x), {c.tensor("data").dim(0), x.dim(2)});
  Args results{c.flag("batch_first") ? swap_axes(x, 0, 1) : x};
  for (const Values& state : finals) results.emplace_back(concat(state, 0));
  return results;
}

}  // namespace

void add_recurrent_rules(LoweringRules& rules) {
  const auto add = [&](const char* name, Cell cell) {
    rules.add(name, [cell](const Call& c) { return lower_layers(c, cell); });
    rules.add({cat(name, "_cell"), cat("quantized::quantized_", name, "_cell_dynamic")},
              [cell](const Call& c) { return lower_cell(c, cell); });
  };
  add("lstm", Cell::Lstm);
  add("gru", Cell::Gru);
  add("rnn_tanh", Cell::Tanh);
  add("rnn_relu", Cell::Relu);
  rules.add({"quantized_lstm.input", "quantized_lstm.data"},
            [](const Call& c) { return lower_layers(c, Cell::Lstm); });
  rules.add({"quantized_gru.input", "quantized_gru.data"},
            [](const Call& c) { return lower_layers(c, Cell::Gru); });
}

}  // namespace opcast
