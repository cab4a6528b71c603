#include "frontends/exported/pt2_weights.h"

#include <utility>

#include "formats/tensor_checks.h"
#include "frontends/exported/pt2_values.h"
#include "support/error.h"

namespace opcast {
namespace {

// A record that is a whole torch.save file.
PickledPtr load_saved(const Archive& archive, const std::string& record) {
  return read_pickle(archive.nested(record), "data.pkl", "data/");
}

[[noreturn]] void refuse_weight(const std::string& name, std::string_view what) {
  refuse_program(cat("the weight '", name, "' is ", what, ", not a plain dense tensor"),
                 "make it one before exporting, or pass the live module to opcast.export");
}

Tensor plain_tensor(const std::string& name, const Pickled& value) {
  if (value.kind != Pickled::Kind::Tensor) {
    refuse_weight(name, value.kind == Pickled::Kind::Object ? value.text : "a Python value");
  }
  if (is_quantized(value.tensor->dtype)) refuse_weight(name, "quantized");
  return value.tensor->values();
}

int64_t static_size(Json size) {
  const std::optional<int64_t> value = example_value(size);
  if (!value) throw FormatError("its layout is symbolic");
  return *value;
}

Ints static_sizes(Json sizes) {
  Ints values;
  for (const Json size : sizes.items()) values.push_back(static_size(size));
  return values;
}

}  // namespace

Pt2Weights::Pt2Weights(Archive archive, const std::string& model) : archive_(std::move(archive)) {
  // From torch 2.9.
  add_config("data/weights/", model + "_weights_config.json");
  add_config("data/constants/", model + "_constants_config.json");
  // Torch 2.8.
  add_saved_dict(cat("data/weights/", model, ".pt"));
  add_saved_dict(cat("data/constants/", model, ".pt"));
  // Before that. The earliest versions call these pickles JSON.
  for (const char* extension : {".pt", ".json"}) {
    add_saved_dict(cat("serialized_state_dict", extension));
    add_saved_dict(cat("serialized_constants", extension));
  }
}

void Pt2Weights::add_saved_dict(const std::string& record) {
  if (!archive_.contains(record) || archive_.record(record)->size() == 0) return;
  const Pickled& dict = *pickles_.emplace_back(load_saved(archive_, record));
  if (dict.kind != Pickled::Kind::Dict) {
    throw FormatError(cat("the record '", printable(record), "' is not a dict of tensors"));
  }
  for (size_t i = 0; i < dict.keys.size(); ++i) {
    sources_.emplace(dict.keys[i]->text, Source{.pickled = dict.items[i]});
  }
}

void Pt2Weights::add_config(const std::string& folder, const std::string& name) {
  const std::string record = folder + name;
  if (!archive_.contains(record)) return;
  const Json config = configs_.emplace_back(archive_.read(record), record).root()["config"];
  for (const Json entry : config.members()) {
    sources_.emplace(entry.key(), Source{.config = entry, .folder = folder});
  }
}

Tensor Pt2Weights::from_config(const std::string& name, const Source& source) const {
  const std::string record = source.folder + source.config["path_name"].string();
  const Json meta = source.config["tensor_meta"];
  constexpr int64_t kStrided = 7;
  if (meta["layout"].integer() != kStrided) refuse_weight(name, "sparse");
  PickledTensor tensor{.dtype = pt2_dtype(meta["dtype"]),
                       .shape = static_sizes(meta["sizes"]),
                       .strides = static_sizes(meta["strides"]),
                       .offset = static_size(meta["storage_offset"])};
  check_layout(tensor.shape, tensor.strides);
  tensor.storage = archive_.elements(record, tensor.dtype);
  return tensor.values();
}

const Pickled* Pt2Weights::pickled(const std::string& name) const {
  const auto found = sources_.find(name);
  if (found == sources_.end()) return nullptr;
  const Source& source = found->second;
  if (source.pickled != nullptr || !source.config["use_pickle"].boolean()) return source.pickled;
  const std::string record = source.folder + source.config["path_name"].string();
  PickledPtr& value = loaded_[record];
  if (!value) value = load_saved(archive_, record);
  return value.get();
}

bool Pt2Weights::is_wrapper(const std::string& name) const {
  const Pickled* value = pickled(name);
  return value != nullptr && value->kind == Pickled::Kind::Object && value->state != nullptr &&
         value->state->kind == Pickled::Kind::Dict;
}

Tensor Pt2Weights::find_inner(const std::string& name, const std::string& attribute) const {
  const Pickled* inner = is_wrapper(name) ? pickled(name)->state->find(attribute) : nullptr;
  if (inner == nullptr) {
    throw FormatError(printable(cat("the weight '", name, "' has no tensor '", attribute, "'")));
  }
  return plain_tensor(cat(name, ".", attribute), *inner);
}

Tensor Pt2Weights::find(const std::string& name) const {
  try {
    const auto found = sources_.find(name);
    if (found == sources_.end()) throw FormatError("the archive does not hold it");
    const Pickled* value = pickled(name);
    return value != nullptr ? plain_tensor(name, *value) : from_config(name, found->second);
  } catch (const FormatError& error) {
    throw FormatError(cat("cannot read the weight '", printable(name), "': ", error.what()));
  }
}

}  // namespace opcast
