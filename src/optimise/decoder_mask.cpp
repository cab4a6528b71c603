#include "optimise/decoder_mask.h"

#include <algorithm>

#include "builder/ops.h"
#include "optimise/match.h"

namespace opcast {
namespace {

// The first number, if the elements count up from it in steps of one.
std::optional<Dim> first_position(Value positions, int depth = 0) {
  const Node* node = before_reshapes(positions)->producer;
  if (node == nullptr || positions.dtype() != DType::I64 || depth == kLookBack) return std::nullopt;
  if (node->op == Op::Range) {
    const Dims* start = node->input(0).contents();
    if (start == nullptr || constant_number(node->input(2)) != 1) return std::nullopt;
    return start->front();
  }
  if (node->op != Op::Add && node->op != Op::Sub) return std::nullopt;
  const Dims* shift = node->input(1).contents();
  const std::optional<Dim> start = first_position(node->input(0), depth + 1);
  if (!start || shift == nullptr || shift->size() != 1) return std::nullopt;
  return node->op == Op::Add ? *start + shift->front() : *start - shift->front();
}

class MaskReader {
 public:
  MaskReader(const Dim& past, const Dim& queries)
      : past_(past), queries_(queries), keys_(past + queries) {}

  // Whether the mask is a conjunction of terms that it understands.
  bool read(Value mask, int depth = 0) {
    const Node* node = mask->producer;
    if (node == nullptr || depth == kLookBack) return false;
    if (constant_number(mask) == 1) return true;
    switch (node->op) {
      case Op::Expand:
        return read(node->input(0), depth + 1);
      case Op::And:
        return read(node->input(0), depth + 1) && read(node->input(1), depth + 1);
      case Op::LessOrEqual:
        return note_causal(offset_between(node->input(0), node->input(1)) == 0);
      case Op::Greater:
        return note_window(offset_between(node->input(0), node->input(1)));
      default:
        return note_padding(mask);
    }
  }

  std::optional<DecoderMask> result() const {
    return is_causal_ && found_.padding ? std::optional(found_) : std::nullopt;
  }

 private:
  // The constant c, if the first value is each key's position and the second is each query's + c.
  std::optional<int64_t> offset_between(Value keys, Value queries) const {
    if (keys.rank() < 1 || keys.dim(-1) != keys_ || keys.numel() != keys_ || queries.rank() < 2 ||
        queries.dim(-2) != queries_ || queries.numel() != queries_) {
      return std::nullopt;
    }
    const std::optional<Dim> first_key = first_position(keys);
    const std::optional<Dim> first_query = first_position(queries);
    if (!first_key || !first_query) return std::nullopt;
    const Dim offset = *first_query - past_ - *first_key;
    return offset.is_static() ? std::optional(offset.value()) : std::nullopt;
  }

  bool note_causal(bool is_causal) {
    is_causal_ = is_causal_ || is_causal;
    return is_causal;
  }

  bool note_window(std::optional<int64_t> offset) {
    if (!offset || *offset >= 0 || *offset < -INT32_MAX) return false;
    found_.window = std::min(found_.window.value_or(-*offset), -*offset);
    return true;
  }

  bool note_padding(Value term) {
    if (term.rank() != 4 || term.shape() != Dims{term.dim(0), 1, 1, keys_}) return false;
    Value source = before_reshapes(term);
    if (const Node* cast = source.produced_by(Op::Cast)) source = before_reshapes(cast->input(0));
    if (source->producer != nullptr || source.rank() != 2 || source.dim(0) != term.dim(0) ||
        (found_.padding && found_.padding != source)) {
      return false;
    }
    found_.padding = source;
    return true;
  }

  Dim past_, queries_, keys_;
  bool is_causal_ = false;
  DecoderMask found_;
};

}  // namespace

std::optional<DecoderMask> read_decoder_mask(Value mask, const Dim& past, const Dim& queries) {
  MaskReader reader(past, queries);
  if (!mask || mask.dtype() != DType::Bool || !reader.read(mask)) return std::nullopt;
  return reader.result();
}

}  // namespace opcast
