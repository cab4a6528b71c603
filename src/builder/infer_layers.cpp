// Type rules for matrix products, sliding windows and attention.
#include <algorithm>
#include <map>
#include <string>

#include "builder/ops.h"
#include "builder/type_rules.h"

namespace opcast::type_rules {
namespace {

// How a kernel slides along one spatial axis.
struct Window {
  Dim span;  // the dilated kernel's extent
  int64_t stride;
  int64_t before;
  int64_t after;
};

std::vector<Window> windows(const Query& q, const Dims& kernel) {
  const size_t count = kernel.size();
  q.expect(count > 0 && q[0].shape().size() == count + 2, "the kernel does not fit the rank");
  const Ints strides = q.attributes.ints_or("strides", Ints(count, 1));
  const Ints dilations = q.attributes.ints_or("dilations", Ints(count, 1));
  const Ints pads = q.attributes.ints_or("pads", Ints(2 * count, 0));
  q.expect(strides.size() == count && dilations.size() == count && pads.size() == 2 * count,
           "the strides, dilations and pads must cover each spatial axis");
  std::vector<Window> result;
  for (size_t i = 0; i < count; ++i) {
    q.expect(strides[i] > 0 && dilations[i] > 0 && !known_le(kernel[i], 0),
             "the kernel size, stride and dilation must be positive");
    result.push_back({(kernel[i] - 1) * dilations[i] + 1, strides[i], pads[i], pads[i + count]});
  }
  return result;
}

bool pads_to_same(const Query& q) {
  return q.attributes.string_or("auto_pad", "").starts_with("SAME");
}

Dims slid_shape(const Query& q, const Dim& channels, const Dims& kernel) {
  Dims sizes = {q[0].dim(0), channels};
  for (const Window& window : windows(q, kernel)) {
    const Dim& size = q[0].shape()[sizes.size()];
    const Dim room = size + window.before + window.after - window.span;
    if (pads_to_same(q)) {
      sizes.push_back(ceil_div(size, window.stride));
    } else if (q.attributes.int_or("ceil_mode", 0) != 0) {
      // The last window has to start before the trailing padding.
      sizes.push_back(
          min(ceil_div(room, window.stride) + 1, ceil_div(size + window.before, window.stride)));
    } else {
      sizes.push_back(floor_div(room, window.stride) + 1);
    }
    q.expect(!known_le(sizes.back(), 0), "the kernel is larger than the padded input");
  }
  return sizes;
}

Dims kernel_of_weight(const Query& q) {
  q.require_one_dtype(q[0], q[1]);
  q.expect(q[1].rank() > 2, "the weight has no spatial axes");
  return {q[1].shape().begin() + 2, q[1].shape().end()};
}

Dims batch_of(Value matrices) {
  return {matrices.shape().begin(), matrices.shape().end() - std::min<int64_t>(matrices.rank(), 2)};
}

Dims product_shape(const Query& q, Value a, Value b) {
  q.agree(a.dim(-1), b.dim(b.rank() == 1 ? 0 : -2));
  Dims sizes = broadcast_shapes(batch_of(a), batch_of(b));
  if (a.rank() > 1) sizes.push_back(a.dim(-2));
  if (b.rank() > 1) sizes.push_back(b.dim(-1));
  return sizes;
}

// The sizes that the letters and the ellipsis of an Einsum's equation stand for.
struct EinsumLabels {
  std::map<char, Dims> sizes;  // '.' is the ellipsis
  std::map<char, int> counts;

  void add(const Query& q, std::string_view term, const Dims& shape) {
    const int64_t spare = std::ssize(shape) - std::ssize(term);
    q.expect(term.find('.') == std::string_view::npos ? spare == 0 : spare >= -1,
             "a term of the equation does not fit its operand");
    auto size = shape.begin();
    for (const char label : term) {
      const int64_t count = label == '.' ? spare + 1 : 1;
      sizes[label] = broadcast_shapes(sizes[label], {size, size + count});
      size += count;
      ++counts[label];
    }
  }
};

// Without spaces, and with each ellipsis as one dot.
std::string compact_equation(const Query& q) {
  std::string equation = q.attributes.at("equation").as_string();
  std::erase(equation, ' ');
  const auto both_dots = [](char a, char b) { return a == '.' && b == '.'; };
  equation.erase(std::unique(equation.begin(), equation.end(), both_dots), equation.end());
  return equation;
}

// A query, key or value as [batch, heads, length, depth], also when its heads are packed.
Dims by_heads(const Query& q, Value x, const char* count_name) {
  q.require_one_dtype(q[0], x);
  if (x.rank() == 4) return x.shape();
  const int64_t heads = q.attributes.int_or(count_name, 0);
  q.expect(x.rank() == 3 && heads > 0, "it needs four axes, or three and the number of heads");
  return {x.dim(0), heads, x.dim(1), floor_div(x.dim(2), heads)};
}

}  // namespace

Types mat_mul(const Query& q) {
  q.require_one_dtype(q[0], q[1]);
  return q.result(product_shape(q, q[0], q[1]));
}

Types mat_mul_integer(const Query& q) {
  if (q.op == Op::QLinearMatMul) return {Type{q[7].dtype(), product_shape(q, q[0], q[3])}};
  return {Type{DType::I32, product_shape(q, q[0], q[1])}};
}

Types einsum(const Query& q) {
  const std::string equation = compact_equation(q);
  const size_t arrow = equation.find("->");
  std::string_view terms = std::string_view(equation).substr(0, arrow);
  q.expect(std::ranges::count(terms, ',') + 1 == std::ssize(q.inputs),
           "the equation needs one term for each operand");
  EinsumLabels labels;
  for (const Value operand : q.inputs) {
    q.require_one_dtype(q[0], operand);
    const std::string_view term = terms.substr(0, terms.find(','));
    q.expect(std::ranges::count(term, '.') <= 1, "a term has two ellipses");
    labels.add(q, term, operand.shape());
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
  }
  std::string kept = arrow == std::string::npos ? "" : equation.substr(arrow + 2);
  for (const auto& [label, count] : labels.counts) {
    if (arrow == std::string::npos && (count == 1 || label == '.')) kept += label;
  }
  Dims shape;
  for (const char label : kept) {
    q.expect(label == '.' || labels.counts.contains(label), "the result has an unknown letter");
    shape.insert(shape.end(), labels.sizes[label].begin(), labels.sizes[label].end());
  }
  return q.result(std::move(shape));
}

Types determinant(const Query& q) {
  q.agree(q[0].dim(-1), q[0].dim(-2));
  return q.result(batch_of(q[0]));
}

// Every step's output, the last hidden state and, for an LSTM, the last cell state.
Types recurrent(const Query& q) {
  q.require_one_dtype(q[0], q[1]);
  q.require_one_dtype(q[0], q[2]);
  q.expect(q[0].rank() == 3 && q[1].rank() == 3 && q[2].rank() == 3,
           "the input and the weights must have three axes");
  q.agree(q[0].dim(2), q[1].dim(2));
  const bool batch_first = q.attributes.int_or("layout", 0) != 0;
  const Dim& batch = q[0].dim(batch_first ? 0 : 1);
  const Dim& length = q[0].dim(batch_first ? 1 : 0);
  const Dim& directions = q[2].dim(0);
  const Dim& hidden = q[2].dim(2);
  Types types = q.result(batch_first ? Dims{batch, length, directions, hidden}
                                     : Dims{length, directions, batch, hidden});
  const Dims state =
      batch_first ? Dims{batch, directions, hidden} : Dims{directions, batch, hidden};
  types.insert(types.end(), q.op == Op::LSTM ? 2 : 1, {q[0].dtype(), state});
  return types;
}

Types gemm(const Query& q) {
  q.require_one_dtype(q[0], q[1]);
  q.expect(q[0].rank() == 2 && q[1].rank() == 2, "the operands must be matrices");
  const int64_t rows = q.attributes.int_or("transA", 0) != 0 ? 1 : 0;
  const int64_t columns = q.attributes.int_or("transB", 0) != 0 ? 0 : 1;
  q.agree(q[0].dim(1 - rows), q[1].dim(1 - columns));
  Dims sizes = {q[0].dim(rows), q[1].dim(columns)};
  if (q[2]) {
    q.require_one_dtype(q[0], q[2]);
    q.expect(broadcast_shapes(sizes, q[2].shape()).size() == 2, "the addend has too many axes");
  }
  return q.result(std::move(sizes));
}

Types conv(const Query& q) {
  const Dims kernel = kernel_of_weight(q);
  q.agree(q[0].dim(1), q[1].dim(1) * q.attributes.int_or("group", 1));
  return q.result(slid_shape(q, q[1].dim(0), kernel));
}

Types conv_integer(const Query& q) {
  const bool requantizes = q.op == Op::QLinearConv;
  const Value weight = q[requantizes ? 3 : 1];
  q.agree(q[0].dim(1), weight.dim(1) * q.attributes.int_or("group", 1));
  const Dims kernel(weight.shape().begin() + 2, weight.shape().end());
  return {Type{requantizes ? q[7].dtype() : DType::I32, slid_shape(q, weight.dim(0), kernel)}};
}

Types conv_transpose(const Query& q) {
  const Dims kernel = kernel_of_weight(q);
  q.agree(q[0].dim(1), q[1].dim(0));
  const Ints extra = q.attributes.ints_or("output_padding", Ints(kernel.size(), 0));
  const Ints fixed = q.attributes.ints_or("output_shape", {});
  q.expect(extra.size() == kernel.size() && (fixed.empty() || fixed.size() == kernel.size()),
           "the output's padding and shape must cover each spatial axis");
  Dims sizes = {q[0].dim(0), q[1].dim(1) * q.attributes.int_or("group", 1)};
  for (const Window& window : windows(q, kernel)) {
    const size_t i = sizes.size() - 2;
    const Dim& size = q[0].shape()[i + 2];
    if (!fixed.empty()) {
      sizes.emplace_back(fixed[i]);
    } else if (pads_to_same(q)) {
      sizes.push_back(size * window.stride);
    } else {
      sizes.push_back((size - 1) * window.stride + window.span + extra[i] - window.before -
                      window.after);
    }
    q.expect(!known_lt(sizes.back(), 0), "the padding is larger than the output");
  }
  return q.result(std::move(sizes));
}

Types pool(const Query& q) {
  return q.result(slid_shape(q, q[0].dim(1), to_dims(q.attributes.at("kernel_shape").as_ints())));
}

Types global_pool(const Query& q) {
  Dims sizes = {q[0].dim(0), q[0].dim(1)};
  sizes.resize(q[0].shape().size(), Dim(1));
  return q.result(std::move(sizes));
}

Types grid_sample(const Query& q) {
  q.expect(q[0].rank() > 2 && q[0].rank() == q[1].rank(), "the grid does not fit the input");
  q.agree(q[1].dim(-1), q[0].rank() - 2);
  Dims sizes = {q.agree(q[0].dim(0), q[1].dim(0)), q[0].dim(1)};
  sizes.insert(sizes.end(), q[1].shape().begin() + 1, q[1].shape().end() - 1);
  return q.result(std::move(sizes));
}

Types attention(const Query& q) {
  const Dims query = by_heads(q, q[0], "q_num_heads");
  const Dims key = by_heads(q, q[1], "kv_num_heads");
  const Dims value = by_heads(q, q[2], "kv_num_heads");
  q.agree(query[3], key[3]);
  q.agree(key[2], value[2]);
  if (q[0].rank() == 3) return q.result({query[0], query[2], query[1] * value[3]});
  return q.result({query[0], query[1], query[2], value[3]});
}

}  // namespace opcast::type_rules
