#include "frontends/onnx/ml_types.h"

#include "frontends/onnx/importer.h"

namespace opcast::onnx {
namespace {

Dim rows_of(Value x) { return x.rank() < 2 ? Dim(1) : x.dim(0); }

// How many scores a classifier gives for two classes depends on its weights.
Types classified(const Call& c) {
  if (c.attributes.has("classlabels_strings")) decline_type("its label", "string");
  const Dim rows = rows_of(c[0]);
  return {{DType::I64, {rows}}, {DType::F32, {rows, c.b.graph().new_symbol()}}};
}

}  // namespace

std::optional<Types> ml_result_types(const Call& c) {
  if (c.node.domain != "ai.onnx.ml") return std::nullopt;
  const std::string& op = c.node.op_type;
  const Value x = c[0];
  if (op == "ZipMap") {
    decline("its result is a map, which opcast does not compute with",
            "convert the classifier with the option zipmap=False");
  }
  if (op == "Binarizer" || op == "Imputer") return Types{x.type()};
  if (op == "Scaler" || op == "Normalizer") return Types{{DType::F32, x.shape()}};
  if (op.ends_with("Classifier")) return classified(c);
  if (op.ends_with("Regressor") || op == "TreeEnsemble") {
    const int64_t targets = c.attributes.int_or("n_targets", c.attributes.int_or("targets", 1));
    require(targets > 0, "it has no targets");
    return Types{{op == "TreeEnsemble" ? x.dtype() : DType::F32, {rows_of(x), targets}}};
  }
  Dims shape = x.shape();
  if (op == "ArrayFeatureExtractor" && x.rank() > 0) {
    shape.back() = c[1].numel();
    if (x.rank() == 1) shape.insert(shape.begin(), 1);
    return Types{{x.dtype(), shape}};
  }
  if (op == "OneHotEncoder" && c.attributes.has("cats_int64s")) {
    shape.emplace_back(std::ssize(c.attributes.at("cats_int64s").as_ints()));
    return Types{{DType::F32, shape}};
  }
  return std::nullopt;
}

}  // namespace opcast::onnx
