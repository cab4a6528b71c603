// Corrects types that some PyTorch versions recorded wrongly.
#pragma once

#include "aten/exported_program.h"

namespace opcast {

// Old versions give an LSTM's final states an extra axis of size 1, which they do not have when the
// program runs. This drops it from them, and from the values that are computed from them.
// Lowering checks every recorded type, so a wrong guess here is a refusal and never a wrong file.
void drop_phantom_lstm_axes(ExportedGraph& graph);

}  // namespace opcast
