// RNN, GRU and LSTM.
#include "frontends/onnx/call.h"

namespace opcast::onnx {
namespace {

// Runtimes and older opsets take only the layout with the time first.
Values recurrent_layer(const Call& c) {
  constexpr size_t kFirstState = 5;
  const bool batch_first = c.flag("layout");
  Attributes attributes = c.attributes;
  attributes.erase("layout");
  attributes.set("hidden_size", c[2].dim(2).value());
  Values inputs = c.inputs;
  for (const size_t index : {size_t{0}, kFirstState, kFirstState + 1}) {
    if (!c[index]) continue;
    require(c[index].rank() == 3, "its input and its states must have three axes");
    if (batch_first) inputs[index] = swap_axes(c[index], 0, 1);
  }
  Values results = emit_sized(c.op(), inputs, attributes);
  for (size_t i = 0; batch_first && i < results.size(); ++i) {
    results[i] = i == 0 ? move_axis(results[i], 2, 0) : swap_axes(results[i], 0, 1);
  }
  return results;
}

}  // namespace

void add_recurrent_rules(Rules& rules) { rules.add("RNN GRU LSTM", recurrent_layer); }

}  // namespace opcast::onnx
