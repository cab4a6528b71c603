// Turns an archive's pickles into the evaluator's data, running each __setstate__.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "formats/pickle.h"
#include "frontends/torchscript/front_end.h"
#include "frontends/torchscript/interpreter.h"

namespace opcast::script {

struct Weight {
  std::string name;
  Tensor saved;
};

class Loader {
 public:
  Loader(Interpreter& interpreter, const LiveWeights& live)
      : interpreter_(interpreter), machine_(interpreter.machine()), live_(live) {}

  Data load_constants(const Pickled& tuple);
  Datum load(const Pickled& value, const std::string& path);

  // The module's tensors that are not quantized.
  const std::map<TensorId, Weight>& weights() const { return weights_; }

 private:
  struct Resident {
    const PickledTensor* tensor;
    TensorId handle;
  };

  Datum convert(const Pickled& value, const std::string& path);
  Data load_items(const Pickled& value, const std::string& path);
  Datum load_tensor(const PickledTensor& tensor, const std::string& path);
  Datum load_object(const Pickled& value, const std::string& path);

  Interpreter& interpreter_;
  Machine& machine_;
  const LiveWeights& live_;
  bool in_constants_ = false;
  std::map<const Pickled*, Datum> loaded_;
  std::map<const Storage*, std::vector<Resident>> residents_;
  std::map<TensorId, Weight> weights_;
};

}  // namespace opcast::script
