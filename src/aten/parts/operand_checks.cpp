#include "aten/parts/operand_checks.h"

#include <set>
#include <span>
#include <string_view>

namespace opcast {
namespace {

using Names = std::set<std::string_view>;

bool takes_one_dtype(std::string_view op) {
  // clang-format off
  static const Names kOps = {
      // Products.
      "_addmm_activation", "_grouped_mm", "addbmm", "addmm", "addmv", "baddbmm", "bilinear", "bmm",
      "chain_matmul", "cross", "dot", "linalg_cross", "linalg_matmul", "linalg_multi_dot",
      "linalg_vecdot", "linear", "matmul", "mm", "mv", "vdot", "transformers::grouped_mm_fallback",
      // Layers.
      "_convolution", "_convolution_mode", "_prelu_kernel", "conv1d", "conv2d", "conv3d",
      "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "convolution", "grid_sampler",
      "grid_sampler_2d", "grid_sampler_3d", "gru", "gru_cell", "lstm", "lstm_cell", "prelu",
      "rnn_relu", "rnn_relu_cell", "rnn_tanh", "rnn_tanh_cell", "torchvision::deform_conv2d",
      "torchvision::nms", "torchvision::ps_roi_align", "torchvision::roi_align",
      "torchvision::roi_pool",
      // Attention.
      "_scaled_dot_product_attention_math", "_scaled_dot_product_cudnn_attention",
      "_scaled_dot_product_efficient_attention", "_scaled_dot_product_flash_attention",
      "_scaled_dot_product_flash_attention_for_cpu", "onnx::Attention", "onnx::RotaryEmbedding",
      "scaled_dot_product_attention",
      // Linear algebra.
      "_cdist_forward", "_euclidean_dist", "_linalg_solve_ex", "cdist", "cholesky_solve",
      "linalg_householder_product", "linalg_lu_solve", "linalg_solve", "linalg_solve_ex",
      "linalg_solve_triangular", "linalg_tensorsolve", "lu_solve", "orgqr", "ormqr",
      "triangular_solve",
      // Others.
      "_chunk_cat", "_softmax_backward_data", "complex", "histogram", "histogramdd",
      "masked_scatter", "polar", "put"};
  // clang-format on
  return kOps.contains(op.starts_with("aten::") ? op.substr(op.rfind(':') + 1) : op);
}

bool is_index(const Parameter& parameter) {
  static const Names kNames = {"LU_pivots", "batch_sizes", "index",        "indices",
                               "offs",      "pivots",      "position_ids", "sorter"};
  return kNames.contains(parameter.name);
}

bool is_mask(const Parameter& parameter) {
  return parameter.name.ends_with("mask") || parameter.name == "attn_bias";
}

// In these lists a None skips an axis, or an optional operand.
bool may_hold_none(const Parameter& parameter) {
  return parameter.is_list ? parameter.name == "indices" || parameter.name == "inputs"
                           : parameter.is_optional;
}

// No tensor can be so long, and arithmetic on such a size would overflow.
void check_asked_sizes(const Parameter& parameter, const Arg& argument) {
  static const Names kNames = {"n", "n_fft", "output_size", "pad", "repeats", "s", "steps"};
  if (parameter.type == "Scalar" || !kNames.contains(parameter.name)) return;
  for (const Arg& item : argument.is_list() ? argument.items() : std::span(&argument, 1)) {
    if (item.is(Arg::Kind::Int) && known_lt(int64_t{1} << 40, item.dim()))
      decline(cat("its argument ", parameter.name, " asks for more than 2^40 elements"));
  }
}

}  // namespace

void check_operands(const Call& call) {
  const bool has_one_dtype = takes_one_dtype(call.schema().name);
  const Parameter* first = nullptr;
  DType dtype = DType::F32;
  for (size_t position = 0; position < call.schema().parameters.size(); ++position) {
    const Parameter& parameter = call.schema().parameters[position];
    const Arg& argument = call.at(position);
    check_asked_sizes(parameter, argument);
    if (parameter.type != "Tensor" || (argument.is_none() && parameter.is_optional)) continue;
    for (const Arg& item : argument.is_list() ? argument.items() : std::span(&argument, 1)) {
      if (item.is_none() && !may_hold_none(parameter))
        decline(cat("its argument ", parameter.name, " needs a tensor, and has None"));
      if (!item.is(Arg::Kind::Tensor)) continue;
      const Value x = item.tensor();
      if (is_index(parameter)) {
        // A list of indices may hold masks, and PyTorch ignores the dtype of an empty index.
        if (parameter.is_list || is_integer(x.dtype()) || x.numel() == 0) continue;
        decline(cat("its argument ", parameter.name, " needs integers, and has ", x.dtype()),
                "convert it with .long()");
      }
      if (!has_one_dtype || is_mask(parameter)) continue;
      // With `out_dtype`, the addend of addmm and its kin may already have that dtype.
      if (call.has("out_dtype") && parameter.name == "self" && call.has("beta")) continue;
      if (first == nullptr) {
        first = &parameter;
        dtype = x.dtype();
      } else if (x.dtype() != dtype) {
        decline(cat("PyTorch takes its operands in one dtype, but ", first->name, " is ", dtype,
                    " and ", parameter.name, " is ", x.dtype()),
                "convert one of them with .to(dtype)");
      }
    }
  }
}

}  // namespace opcast
