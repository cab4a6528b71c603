#include "cli/op_samples.h"

#include <algorithm>
#include <memory>

#include "aten/promotion.h"
#include "formats/json.h"
#include "support/embedded.h"

namespace opcast::cli {
namespace {

std::vector<std::string_view> pieces(std::string_view text, char separator) {
  std::vector<std::string_view> result;
  while (!text.empty()) {
    result.push_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(result.back().size() + 1, text.size()));
  }
  return result;
}

class SampleLowering {
 public:
  SampleLowering(Lowering& lowering, std::optional<DType> dtype)
      : lowering_(lowering), dtype_(dtype) {}

  void run(Json sample) {
    NamedArgs arguments;
    for (const Json item : sample["args"].items()) arguments.emplace_back("", argument(item));
    for (const Json item : sample["named"].members())
      arguments.emplace_back(item.key(), argument(item));
    add_outputs(call(sample["op"].view(), arguments));
  }

 private:
  Arg call(std::string_view op, const NamedArgs& arguments) {
    const Schema* schema = find_schema(op);
    require(schema != nullptr, "opcast does not know this overload");
    return lowering_.call(*schema, bind_arguments(*schema, arguments), {});
  }

  // A complex tensor crosses the model's boundary as pairs of reals.
  Arg input(const InputSpec& spec) {
    Type type{spec.dtype.value_or(DType::F32), {}};
    for (const AxisSpec& axis : spec.axes) type.shape.emplace_back(axis.size.value_or(1));
    if (inputs_ == 0) first_dtype_ = type.dtype;
    if (dtype_ && type.dtype == first_dtype_) type.dtype = *dtype_;
    const std::string name = cat("x", inputs_++);
    if (!is_complex(type.dtype)) return lowering_.add_input(name, type);
    type.dtype = type.dtype == DType::C64 ? DType::F32 : DType::F64;
    type.shape.emplace_back(2);
    return call("aten::view_as_complex", {{"", lowering_.add_input(name, type)}});
  }

  Arg argument(Json value) {
    if (!value) return {};
    if (value.is_bool()) return value.boolean();
    if (value.is_integer()) return value.integer();
    if (value.is_string()) return value.string();
    if (value.is_array()) {
      Args items;
      for (const Json item : value.items()) items.push_back(argument(item));
      return items;
    }
    if (!value.is_object()) return value.real();
    const Json tagged = value.alternative();
    if (tagged.key() == "tensor") return input(parse_input_spec(tagged.view()));
    if (tagged.key() == "dtype") return dtype_from_name(tagged.view()).value_or(DType::F32);
    return tagged.real();
  }

  void add_outputs(const Arg& result) {
    if (result.is_list()) {
      for (const Arg& item : result.items()) add_outputs(item);
      return;
    }
    if (result.is_none()) return;
    const Value value = to_tensor(lowering_.builder(), lowering_.to_values(result));
    if (is_complex(value.dtype())) {
      add_outputs(call("aten::view_as_real", {{"", lowering_.to_handles(value)}}));
    } else {
      lowering_.add_output("", value);
    }
  }

  Lowering& lowering_;
  std::optional<DType> dtype_;
  DType first_dtype_ = DType::F32;
  int inputs_ = 0;
};

}  // namespace

std::map<std::string, std::string_view> op_samples() {
  std::map<std::string, std::string_view> samples;
  for (const std::string_view line : pieces(embedded_file("torch/samples.jsonl"), '\n')) {
    const std::string op = JsonDocument(std::string(line), "a sample").root()["op"].string();
    samples.emplace(op.substr(0, op.find('.')), line);
  }
  return samples;
}

std::vector<DType> other_dtypes(std::string_view sample) {
  const JsonDocument document(std::string(sample), "a sample");
  std::vector<DType> dtypes;
  for (const std::string_view name : pieces(document.root()["dtypes"].view(), ' ')) {
    if (const std::optional<DType> dtype = dtype_from_name(name)) dtypes.push_back(*dtype);
  }
  return dtypes;
}

FrontEnd sample_model(std::string_view sample, std::optional<DType> dtype) {
  return aten_front_end(
      [document = std::make_shared<JsonDocument>(std::string(sample), "a sample"),
       dtype](Lowering& lowering) { SampleLowering(lowering, dtype).run(document->root()); });
}

}  // namespace opcast::cli
