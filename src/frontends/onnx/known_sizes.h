// Follows sizes further than the builder does. Exporters pass them through int32, and reorder them
// as small matrices on their way to Pad.
#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "frontends/onnx/call.h"

namespace opcast::onnx {

class KnownSizes {
 public:
  // Learns what the results of `rule` hold, and replaces those that are plain sizes.
  void follow(const Call& c, Rule rule, Values& results);
  // Takes sizes that went through int32 to have fitted, since the file is wrong otherwise.
  Value as_int64(Value x) const;

  void add_axis(const Dim& size) { axes_.insert(size); }
  // Whether `size` is that of some tensor's axis, and so is not negative whatever its formula.
  bool is_axis(const Dim& size) const { return axes_.contains(size); }

 private:
  struct Hash {
    size_t operator()(const Dim& dim) const { return dim.hash(); }
  };

  // In row-major order.
  std::optional<Dims> elements_of(Value x) const;
  std::vector<Dims> moved(Call c, Rule rule) const;
  std::vector<Dims> computed(Call c, Rule rule) const;

  std::unordered_map<const ValueInfo*, Dims> elements_;
  std::unordered_set<Dim, Hash> axes_;
};

}  // namespace opcast::onnx
