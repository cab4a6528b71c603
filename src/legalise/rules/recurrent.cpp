// RNN, GRU and LSTM as a Loop over their cells, for dtypes and targets without a kernel.
#include "legalise/positions.h"
#include "legalise/rewrites.h"

namespace opcast {
namespace {

constexpr size_t kFirstState = 5;  // the operand that holds the initial hidden state

Value sigmoid(Value x) { return unary(Op::Sigmoid, x); }
Value tanh_of(Value x) { return unary(Op::Tanh, x); }

// One direction of the layer.
class Sweep {
 public:
  Sweep(const Rejected& at, int64_t direction)
      : at_(at), direction_(direction), width_(at.attributes().at("hidden_size").as_int()) {
    from_inputs_ = matmul(at.input(0), swap_axes(own(1), 0, 1));
    recurrence_ = swap_axes(own(2), 0, 1);
    if (!at.input(3)) return;
    const Dim half = recurrence_.dim(1);
    from_inputs_ = from_inputs_ + narrow(own(3), 0, 0, half);
    recurrence_bias_ = narrow(own(3), 0, half, half);
  }

  // The output at each time, and then the last states.
  Values run() const {
    Values states = {initial_state(kFirstState)};
    if (at_.node.op == Op::LSTM) states.push_back(initial_state(kFirstState + 1));
    const Dim length = at_.input(0).dim(0);
    const auto body = [&](Value iteration, const Values& carried) {
      return step(direction_ == 0 ? iteration : binary(Op::Sub, length - 1, iteration), carried);
    };
    const bool unrolls = length.is_static() && !at_.has(Op::Loop, at_.type().dtype);
    const Values results = unrolls ? unrolled(length.value(), states, body)
                                   : loop(at_.b, at_.b.size(length), {}, states, body);
    Values ordered = {flip(results.back(), direction_ == 0 ? Ints{} : Ints{0})};
    ordered.insert(ordered.end(), results.begin(), results.end() - 1);
    return ordered;
  }

 private:
  Value own(size_t operand) const { return select(at_.input(operand), 0, direction_); }

  Value initial_state(size_t operand) const {
    if (at_.input(operand)) return own(operand);
    return full(at_.b, {at_.input(0).dim(1), width_}, 0, at_.type().dtype);
  }

  Values unrolled(int64_t length, Values states,
                  const std::function<LoopStep(Value, const Values&)>& body) const {
    Values outputs;
    for (int64_t time = 0; time < length; ++time) {
      const LoopStep next = body(at_.b.integer(time), states);
      states = next.carried;
      outputs.push_back(next.scanned[0]);
    }
    states.push_back(stack(outputs, 0));
    return states;
  }

  // Past the end of its sequence, a row keeps its state and outputs zeros.
  LoopStep step(Value time, const Values& states) const {
    Values next = cell(take(from_inputs_, time, 0), states);
    if (!at_.input(4)) return {next, {next[0]}};
    const Value is_running = unsqueeze(less(time, cast(at_.input(4), DType::I64)), {1});
    const Value output = where(is_running, next[0], 0);
    for (size_t i = 0; i < next.size(); ++i) next[i] = where(is_running, next[i], states[i]);
    return {next, {output}};
  }

  Values cell(Value from_input, const Values& states) const {
    Value from_state = matmul(states[0], recurrence_);
    if (recurrence_bias_) from_state = from_state + recurrence_bias_;
    if (at_.node.op == Op::RNN) {
      const Attribute* activations = at_.attributes().find("activations");
      const bool is_relu = activations && activations->as_strings().at(0) == "Relu";
      return {unary(is_relu ? Op::Relu : Op::Tanh, from_input + from_state)};
    }
    if (at_.node.op == Op::GRU) {
      const Values x = split(from_input, 1, Dims(3, width_));  // update, reset, new
      const Values h = split(from_state, 1, Dims(3, width_));
      const Value candidate = tanh_of(x[2] + sigmoid(x[1] + h[1]) * h[2]);
      return {candidate + sigmoid(x[0] + h[0]) * (states[0] - candidate)};
    }
    const Values gates =
        split(from_input + from_state, 1, Dims(4, width_));  // in, out, forget, new
    const Value memory = sigmoid(gates[2]) * states[1] + sigmoid(gates[0]) * tanh_of(gates[3]);
    return {sigmoid(gates[1]) * tanh_of(memory), memory};
  }

  const Rejected& at_;
  int64_t direction_;
  Dim width_;
  Value from_inputs_;  // for all times at once
  Value recurrence_;
  Value recurrence_bias_;
};

// The cells above have no peepholes, no clipping and only PyTorch's activations.
bool is_plain(const Rejected& at) {
  const Attributes& given = at.attributes();
  if (given.has("clip") || given.int_or("input_forget", 0) != 0 || at.input(kFirstState + 2))
    return false;
  if (given.string_or("direction", "") == "reverse") return false;
  if (at.node.op == Op::GRU && given.int_or("linear_before_reset", 0) == 0) return false;
  if (!given.has("activations")) return true;
  const Strings& names = given.at("activations").as_strings();
  return at.node.op == Op::RNN && !names.empty() &&
         (names == Strings(names.size(), "Relu") || names == Strings(names.size(), "Tanh"));
}

Values recurrent_layer(const Rejected& at) {
  if (!is_plain(at)) return {};
  std::vector<Values> sweeps;
  for (int64_t direction = 0; direction < at.input(1).dim(0).value(); ++direction) {
    sweeps.push_back(Sweep(at, direction).run());
  }
  Values results;
  for (size_t i = 0; i < at.node.outputs.size(); ++i) {
    Values parts;
    for (const Values& sweep : sweeps) parts.push_back(sweep.at(i));
    results.push_back(stack(parts, i == 0 ? 1 : 0));
  }
  return results;
}

}  // namespace

void add_recurrent_rewrites(LegalRewrites& rewrites) {
  rewrites.add({Op::RNN, Op::GRU, Op::LSTM}, Tier::Detour, recurrent_layer);
}

}  // namespace opcast
