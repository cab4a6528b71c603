// What opcast tells the user about a model: notes and refusals, each tied to its source.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "support/error.h"

namespace opcast {

// Where a node came from.
struct Origin {
  int64_t call = -1;         // numbers the PyTorch calls; the same on every lowering of a model
  std::string op;            // "aten::add.Tensor"
  std::string name;          // the front end's name for the result, such as the FX node's
  std::string module;        // "encoder.layers.0"
  std::string module_class;  // "torch.nn.modules.linear.Linear"
  std::string file;
  int64_t line = 0;
  std::string code;  // the text of that line
};
using OriginPtr = std::shared_ptr<const Origin>;

enum class NoteKind : uint8_t { Precision, Overflow, Ambiguity, Capture, State, Opset };
std::string to_string(NoteKind kind);

// An assumption that the export rests on.
struct Note {
  NoteKind kind;
  std::string message;
  OriginPtr origin;  // may be null
};
std::string to_string(const Note& note);

// A place that cannot be compiled as asked.
struct Refusal {
  OriginPtr origin;    // may be null
  std::string types;   // of the operands: "float32[batch,4], int64[]"
  std::string reason;  // the limit that was hit
  std::string advice;  // a way out
};
std::string to_string(const Refusal& refusal);

class UnsupportedError : public Error {
 public:
  explicit UnsupportedError(std::vector<Refusal> refusals);
  const std::vector<Refusal>& refusals() const { return refusals_; }

 private:
  std::vector<Refusal> refusals_;
};

// Collects over a whole run, so that the user sees every problem at once.
struct Diagnostics {
  bool strict = false;
  std::vector<Note> notes;
  std::vector<Refusal> refusals;

  // Repeats of one message at one source line are kept once.
  void note(NoteKind kind, std::string message, OriginPtr origin = nullptr);
  void refuse(Refusal refusal);
  // Throws UnsupportedError if there is a refusal, or a note under `strict`.
  void throw_if_refused() const;
};

}  // namespace opcast
