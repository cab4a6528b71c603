// The type rules that ops.def names. Private to builder/infer*.cpp.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "ir/graph.h"

namespace opcast::type_rules {

struct Query {
  Graph& graph;
  Op op;
  const Values& inputs;
  const Attributes& attributes;
  std::span<const Region> regions;

  Value operator[](size_t index) const { return index < inputs.size() ? inputs[index] : Value(); }
  // Whether a list is given, as operand `index` or as the attribute `name`.
  bool has_list(size_t index, std::string_view name) const;
  // That list. Elements that only the run will tell become new symbols within `range`.
  Dims list(size_t index, std::string_view name, Interval range = {}) const;
  // The same for a list of axes, which must be constant and distinct.
  Ints axes(size_t index, std::string_view name, int64_t rank) const;
  // The attribute "axis", in [0, rank).
  size_t axis(int64_t otherwise, int64_t rank) const;
  // One result with the first operand's dtype.
  Types result(Dims shape) const;

  // The better known of two sizes that have to be equal.
  Dim agree(const Dim& a, const Dim& b) const;
  // These throw IllTyped.
  void require_one_dtype(Value a, Value b) const;
  void require_type(bool condition, const char* what) const;
  // Declines with the op's name and operand types, unless `condition` holds.
  void expect(bool condition, const char* what) const;
};

// Moving data: infer_layout.cpp.
Types shape(const Query& q);
Types reshape(const Query& q);
Types flatten(const Query& q);
Types squeeze(const Query& q);
Types unsqueeze(const Query& q);
Types transpose(const Query& q);
Types expand(const Query& q);
Types tile(const Query& q);
Types concat(const Query& q);
Types split(const Query& q);
Types slice(const Query& q);
Types pad(const Query& q);
Types depth_to_space(const Query& q);
Types space_to_depth(const Query& q);
Types gather(const Query& q);
Types gather_elements(const Query& q);
Types gather_nd(const Query& q);

// Picking elements by their values or by indices: infer_selection.cpp.
Types scatter(const Query& q);
Types unique(const Query& q);
Types compress(const Query& q);
Types one_hot(const Query& q);
Types suppression(const Query& q);
Types term_counts(const Query& q);

// Resampling, and transforms of signals: infer_sampling.cpp.
Types resize(const Query& q);
Types upsample(const Query& q);
Types roi_align(const Query& q);
Types max_roi_pool(const Query& q);
Types max_unpool(const Query& q);
Types col_to_image(const Query& q);
Types dft(const Query& q);
Types stft(const Query& q);

// Control flow, sequences and optionals: infer_containers.cpp.
Types branch(const Query& q);
Types loop(const Query& q);
Types sequence_construct(const Query& q);
Types sequence_insert(const Query& q);
Types element(const Query& q);
Types sequence_length(const Query& q);
Types split_to_sequence(const Query& q);
Types concat_from_sequence(const Query& q);
Types optional(const Query& q);
Types has_element(const Query& q);

// Layers: infer_layers.cpp.
Types mat_mul(const Query& q);
Types mat_mul_integer(const Query& q);
Types einsum(const Query& q);
Types determinant(const Query& q);
Types recurrent(const Query& q);
Types gemm(const Query& q);
Types conv(const Query& q);
Types conv_integer(const Query& q);
Types conv_transpose(const Query& q);
Types pool(const Query& q);
Types global_pool(const Query& q);
Types grid_sample(const Query& q);
Types attention(const Query& q);

}  // namespace opcast::type_rules
