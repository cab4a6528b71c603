#include "legalise/spelling.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "formulas/marks.h"
#include "legalise/ranges.h"
#include "legalise/rewrites.h"
#include "targets/onnx_schema.h"

namespace opcast {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool all_ones(const Ints& values) {
  return std::all_of(values.begin(), values.end(), [](int64_t value) { return value == 1; });
}

// Changes one node, step by step, from the IR's form into the opset's.
class Speller {
 public:
  Speller(const Node& node, int opset, const OnnxSchema& schema)
      : node_(node), opset_(opset), schema_(schema), out_(node) {
    out_.op = spelled_op(node.op, opset);
  }

  OnnxNode spell() && {
    count_axis_from_front();
    spell_movement();
    spell_arithmetic();
    spell_layers();
    check_control_flow();
    drop_newer_defaults();
    while (!out_.inputs.empty() && !out_.inputs.back() && node_.op != Op::Loop) {
      out_.inputs.pop_back();
    }
    return std::move(out_);
  }

 private:
  void spell_movement() {
    switch (node_.op) {
      case Op::Squeeze:
        return spell_axes(1, rank(), true);
      case Op::Unsqueeze:
        return spell_axes(1, node_.output().rank(), true);
      case Op::Reshape:
        return spell_reshape();
      case Op::Split:
        return spell_split();
      case Op::Slice:
        return spell_slice();
      case Op::Pad:
        return spell_pad();
      case Op::Shape:
        if (opset_ < 15 && attributes().int_or("end", rank()) >= rank()) attributes().erase("end");
        return;
      case Op::ScatterElements:
      case Op::ScatterND: {
        const std::string reduction = attributes().string_or("reduction", "none");
        if (reduction == "max" || reduction == "min") needs_opset(18, cat("reduce by ", reduction));
        return;
      }
      default:
        return;
    }
  }

  void spell_arithmetic() {
    switch (node_.op) {
      case Op::ReduceSum:
      case Op::ReduceMean:
      case Op::ReduceProd:
      case Op::ReduceMax:
      case Op::ReduceMin:
      case Op::ReduceL1:
      case Op::ReduceL2:
      case Op::ReduceLogSumExp:
      case Op::ReduceSumSquare:
        return spell_axes(1, rank(), true);
      case Op::Clip:
        return spell_clip();
      case Op::Min:
      case Op::Max:
        if (node_.input(0).shape() != node_.input(1).shape()) needs_opset(8, "broadcast");
        return;
      case Op::Softmax:
      case Op::LogSoftmax:
        return spell_softmax();
      case Op::TopK:
        if (opset_ < 11) attributes().erase("sorted");
        if (opset_ < 10) attributes().set("k", take_constant(1, "k", 10).ints().at(0));
        return;
      case Op::Gemm:
        if (opset_ < 11 && !node_.input(2)) set_literal(2, Tensor::from_floats(dtype(), {1}, {0}));
        return;
      case Op::DFT:
        if (opset_ >= 20) return;
        attributes().set(
            "axis",
            wrap_axis(node_.input(2) ? take_constant(2, "axis", 20).ints().at(0) : -2, rank()));
        return;
      default:
        return;
    }
  }

  void spell_layers() {
    switch (node_.op) {
      case Op::MaxPool:
      case Op::AveragePool:
      case Op::LpPool:
        if (opset_ < 22 && may_drop_last_window()) needs_opset(22, "drop a window in its padding");
        if (schema_.attribute("dilations") == nullptr &&
            all_ones(attributes().ints_or("dilations", {}))) {
          attributes().erase("dilations");
        }
        return;
      case Op::Resize:
        return spell_resize();
      case Op::Upsample:
        state_mode();
        if (opset_ < 9) attributes().set("scales", take_constant(1, "scales", 9).floats());
        return;
      case Op::GridSample:
        return spell_grid_sample();
      case Op::RoiAlign:
        if (opset_ >= 16) return;
        if (attributes().string_or("coordinate_transformation_mode", "") != "output_half_pixel") {
          needs_opset(16, "shift its boxes by half a pixel");
        }
        return attributes().erase("coordinate_transformation_mode");
      case Op::QuantizeLinear:
      case Op::DequantizeLinear:
        if (node_.input(1).rank() > 0) needs_opset(13, "take a scale for each channel");
        if (opset_ < 13) attributes().erase("axis");
        return;
      case Op::Dropout:
        if (opset_ < 12 && node_.input(1))
          attributes().set("ratio", take_constant(1, "ratio", 12).floats().at(0));
        return;
      default:
        return;
    }
  }

  // With ceil_mode, older opsets count a last window that starts past the input.
  bool may_drop_last_window() const {
    const Attributes& given = node_.attributes;
    if (given.int_or("ceil_mode", 0) == 0) return false;
    const Ints& kernel = given.at("kernel_shape").as_ints();
    const Ints strides = given.ints_or("strides", Ints(kernel.size(), 1));
    const Ints pads = given.ints_or("pads", Ints(2 * kernel.size(), 0));
    for (size_t i = 0; i < kernel.size(); ++i) {
      if (pads.at(kernel.size() + i) > kernel[i] - strides.at(i)) return true;
    }
    return false;
  }

  void check_control_flow() const {
    if (node_.op == Op::Loop && node_.inputs.size() < 3)
      needs_opset(11, "run without a carried value");
    if (node_.op != Op::If) return;
    for (size_t index = 0; index < node_.outputs.size(); ++index) {
      const Dims& first = node_.regions.at(0).results.at(index).shape();
      if (first != node_.regions.at(1).results.at(index).shape()) {
        needs_opset(11, "have branches whose results differ in shape");
      }
    }
  }

  // Negative axes arrived in opset 11.
  void count_axis_from_front() {
    const int64_t axis = attributes().int_or("axis", 0);
    if (opset_ >= 11 || axis >= 0 || node_.op == Op::OneHot) return;
    attributes().set("axis", axis + rank());
  }

  void spell_axes(size_t index, int64_t rank, bool sorted) {
    if (!node_.input(index) || schema_.attribute("axes") == nullptr) return;
    Ints axes = take_constant(index, "axes", 18).ints();
    for (int64_t& axis : axes) axis = wrap_axis(axis, rank);
    if (sorted) std::sort(axes.begin(), axes.end());
    attributes().set("axes", std::move(axes));
  }

  // Before `allowzero`, a 0 copies the operand's size at that position.
  void spell_reshape() {
    if (attributes().int_or("allowzero", 0) == 0) return;
    const Dims* asked = node_.input(1).contents();
    const Dims& shape = asked != nullptr ? *asked : node_.output().shape();
    const Dims& before = node_.input(0).shape();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const bool copies_itself = axis < before.size() && before[axis] == shape[axis];
      if (shape[axis] != Dim(-1) && may_be_zero(shape[axis]) && !copies_itself) {
        return needs_opset(14, "take 0 as a size");
      }
    }
    if (opset_ < 14) attributes().erase("allowzero");
  }

  void spell_split() {
    if (node_.input(1)) {
      if (opset_ < 13) attributes().set("split", take_constant(1, "lengths", 13).ints());
    } else if (opset_ >= 18) {
      attributes().set("num_outputs", node_.outputs.size());
    } else if (attributes().has("num_outputs")) {
      const int64_t axis = attributes().int_or("axis", 0);
      if (node_.output().dim(axis) != node_.outputs.back().dim(axis))
        needs_opset(18, "leave a shorter last part");
      attributes().erase("num_outputs");
    }
  }

  void spell_slice() {
    if (opset_ >= 11) return;
    if (opset_ == 10) {
      if (!node_.input(3) || node_.input(3).constant() == nullptr) return;
      Ints axes = node_.input(3).constant()->ints();
      for (int64_t& axis : axes) axis = wrap_axis(axis, rank());
      return set_literal(3, Tensor::from_ints(node_.input(3).dtype(), {std::ssize(axes)}, axes));
    }
    attributes().set("starts", take_constant(1, "start", 10).ints());
    attributes().set("ends", take_constant(2, "end", 10).ints());
    spell_axes(3, rank(), false);
    if (node_.input(4) && !all_ones(take_constant(4, "step", 10).ints()))
      needs_opset(10, "take a step");
  }

  void spell_pad() {
    if (attributes().string_or("mode", "") == "wrap") needs_opset(19, "wrap around");
    if (opset_ < 18 && node_.input(3)) {
      const Ints axes = take_constant(3, "axes", 18).ints();
      const Ints amounts = take_constant(1, "amounts", 18).ints();
      Ints pads(static_cast<size_t>(2 * rank()));
      for (size_t index = 0; index < axes.size(); ++index) {
        const auto axis = static_cast<size_t>(wrap_axis(axes[index], rank()));
        pads[axis] = amounts.at(index);
        pads[axis + pads.size() / 2] = amounts.at(index + axes.size());
      }
      set_literal(1, Tensor::from_ints(DType::I64, {2 * rank()}, pads));
    }
    if (opset_ >= 11) return;
    attributes().set("pads", take_constant(1, "amounts", 11).ints());
    if (node_.input(2)) attributes().set("value", take_float32(2, "fill value", 11));
  }

  // An omitted bound stands for the largest finite number, and so would change an infinity.
  void spell_clip() {
    for (const size_t index : {1, 2}) {
      const double unbounded = index == 1 ? -kInfinity : kInfinity;
      if (opset_ < 11) {
        attributes().set(index == 1 ? "min" : "max",
                         node_.input(index) ? take_float32(index, "bound", 11) : unbounded);
      } else if (!node_.input(index) && is_float(dtype())) {
        set_literal(index, Tensor::from_floats(dtype(), {}, {unbounded}));
      }
    }
  }

  // Before opset 13 it works on all the axes from `axis` on at once.
  void spell_softmax() {
    if (opset_ >= 13) return;
    const int64_t axis = wrap_axis(attributes().int_or("axis", -1), rank());
    for (int64_t later = axis + 1; later < rank(); ++later) {
      if (node_.input(0).dim(later) != Dim(1)) needs_opset(13, "work on an inner axis");
    }
    attributes().set("axis", axis);
  }

  // OpenCV does not know the default.
  void state_mode() { attributes().set("mode", attributes().string_or("mode", "nearest")); }

  void spell_resize() {
    state_mode();
    needs_opset(11, "choose how coordinates are mapped");
    if (attributes().string_or("coordinate_transformation_mode", "") == "half_pixel_symmetric") {
      needs_opset(19, "map coordinates symmetrically");
    }
    for (const size_t index : {1, 2}) {
      if (opset_ < 13 && !node_.input(index))
        set_literal(index, Tensor::from_floats(DType::F32, {0}, {}));
    }
  }

  void spell_grid_sample() {
    const std::string mode = attributes().string_or("mode", "linear");
    if (opset_ >= 20) {
      // TensorRT knows only the older names, and takes any other for "nearest". Its default is
      // right.
      if (mode == "linear") attributes().erase("mode");
      return;
    }
    if (rank() != 4) needs_opset(20, "work on anything but images");
    attributes().set("mode", mode == "nearest" ? mode : cat("bi", mode));
  }

  // An attribute that the opset lacks can go if it has its default, which is the older behaviour.
  void drop_newer_defaults() {
    attributes().erase(kGuarded);
    attributes().erase(kKeepsNaN);
    attributes().erase(kAccepted);
    attributes().erase(kAnyTies);
    for (const auto& [name, value] : node_.attributes) {
      if (schema_.attribute(name) != nullptr) continue;
      const OnnxSchema::AttributeRule* rule = ir_schema(node_.op)->attribute(name);
      if (rule == nullptr) continue;
      if ((value.kind() == Attribute::Kind::Int &&
           to_string(value.as_int()) == rule->default_text) ||
          (value.kind() == Attribute::Kind::String && value.as_string() == rule->default_text)) {
        attributes().erase(name);
      }
    }
  }

  void needs_opset(int first, const std::string& ability) const {
    if (opset_ < first) decline(cat(node_.op, " cannot ", ability, " below opset ", first));
  }

  // Removes an operand, so that it can become an attribute.
  Tensor take_constant(size_t index, const char* what, int computed_from) {
    const Tensor* constant = out_.inputs.at(index).constant();
    if (constant == nullptr) {
      const bool from_sizes = node_.input(index).contents() != nullptr;
      decline(cat(node_.op, " cannot take a computed ", what, " below opset ", computed_from),
              from_sizes ? "pin the dynamic axis that it depends on to one size" : "");
    }
    Tensor taken = *constant;
    out_.inputs[index] = {};
    return taken;
  }

  double take_float32(size_t index, const char* what, int computed_from) {
    const double value = take_constant(index, what, computed_from).floats().at(0);
    const bool fits =
        !std::isfinite(value) || (std::abs(value) <= highest_float(DType::F32) &&
                                  static_cast<double>(static_cast<float>(value)) == value);
    if (!fits) needs_opset(computed_from, cat("take a ", what, " that float32 cannot hold"));
    return value;
  }

  void set_literal(size_t index, Tensor tensor) {
    if (out_.inputs.size() <= index) out_.inputs.resize(index + 1);
    out_.inputs[index] = {Value(), std::move(tensor)};
  }

  Attributes& attributes() { return out_.attributes; }
  int64_t rank() const { return node_.input(0).rank(); }
  DType dtype() const { return node_.input(0).dtype(); }

  const Node& node_;
  int opset_;
  const OnnxSchema& schema_;
  OnnxNode out_;
};

}  // namespace

OnnxNode spell(const Node& node, int opset) {
  const OnnxSchema* schema = find_onnx_schema(spelled_op(node.op, opset), opset);
  return schema != nullptr ? Speller(node, opset, *schema).spell() : OnnxNode(node);
}

}  // namespace opcast
