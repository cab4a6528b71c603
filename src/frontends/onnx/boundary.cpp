#include "frontends/onnx/boundary.h"

#include <algorithm>
#include <set>

#include "formats/json.h"
#include "support/scan.h"

namespace opcast::onnx {
namespace {

// The driver writes this again, for the axes that are left.
constexpr std::string_view kAxisRanges = "opcast.axis_ranges";

// Axes of one name have one size, unless the name only says that the size is unknown.
bool names_a_size(const std::string& name) {
  static const std::set<std::string> kPlaceholders = {"",     "?",   "*",       "-1",
                                                      "none", "unk", "unknown", "dynamic"};
  return !kPlaceholders.contains(lowercase(name)) && !is_anonymous(Dim::symbol(name));
}

// The sizes that opcast exported a file's axes for.
std::map<std::string, Interval> recorded_ranges(const Model& model) {
  std::map<std::string, Interval> ranges;
  for (const auto& [key, text] : model.metadata) {
    if (key != kAxisRanges) continue;
    const JsonDocument document(text, "its record of the axes' ranges");
    for (const Json& axis : document.root().members()) {
      const std::vector<Json> ends = axis.items();
      if (ends.size() != 2) continue;
      const Interval range = {ends[0].integer(), ends[1] ? ends[1].integer() : Interval::kMax};
      if (range.low >= 0 && range.low < range.high) ranges[std::string(axis.key())] = range;
    }
  }
  return ranges;
}

class Inputs {
 public:
  Inputs(const Model& model, Builder& b, Importer& importer)
      : declared_(model.graph.inputs),
        b_(b),
        importer_(importer),
        ranges_(recorded_ranges(model)),
        specs_(declared_.size()) {
    for (const Weight& weight : model.graph.weights) weights_.insert(weight.name);
  }

  // Specs go by name if every one has the name of an input, and otherwise by position.
  void match(const std::vector<InputSpec>& specs) {
    const auto position = [&](const InputSpec& spec) {
      return std::ranges::find(declared_, spec.name, &Declaration::name) - declared_.begin();
    };
    const auto is_named = [&](const InputSpec& spec) {
      return position(spec) < std::ssize(declared_);
    };
    if (std::ranges::all_of(specs, is_named)) {
      for (const InputSpec& spec : specs) specs_[position(spec)] = &spec;
      return;
    }
    Strings names;
    for (size_t i = 0; i < declared_.size(); ++i) {
      if (weights_.contains(declared_[i].name)) continue;
      if (names.size() < specs.size()) specs_[i] = &specs[names.size()];
      names.push_back(printable(declared_[i].name));
    }
    if (names.size() != specs.size() || std::ranges::any_of(specs, is_named)) {
      throw UsageError(cat("the spec ",
                           printable(to_string(*std::ranges::find_if_not(specs, is_named))),
                           " names no input of the model. Name some of ", join(names, ", "),
                           ", or give one spec for each in that order"));
    }
  }

  Values add() {
    std::vector<Type> types(declared_.size());
    // What a spec says of a named axis holds for the inputs without a spec too.
    for (size_t i = 0; i < declared_.size(); ++i) {
      if (specs_[i] != nullptr) types[i] = specified_type(declared_[i], *specs_[i]);
    }
    Values inputs;
    std::set<std::string> names;
    for (size_t i = 0; i < declared_.size(); ++i) {
      const Declaration& input = declared_[i];
      const InputSpec* spec = specs_[i];
      if (input.name.empty() || !names.insert(input.name).second) {
        throw FormatError("an input has no name, or the name of another");
      }
      if (spec == nullptr) {
        inputs.push_back(
            weights_.contains(input.name) ? Value() : b_.input(input.name, declared_type(input)));
      } else if (spec->fixed) {
        const bool is_real = spec->kind == InputSpec::Kind::Float;
        const Value number = is_real ? b_.scalar(spec->real, types[i].dtype)
                                     : b_.integer(spec->integer, types[i].dtype);
        inputs.push_back(reshape(number, types[i].shape));
      } else {
        inputs.push_back(b_.input(spec->name.empty() ? input.name : spec->name, types[i]));
      }
    }
    return inputs;
  }

 private:
  Interval range_of(const std::string& name) const {
    const auto range = ranges_.find(name);
    return range == ranges_.end() ? Interval{0, Interval::kMax} : range->second;
  }

  Dim declared_size(const DeclaredSize& size, Type::Kind kind) {
    if (size.value) return *size.value;
    // The items of a sequence need not agree.
    if (!names_a_size(size.name) || kind == Type::Kind::Sequence) return b_.graph().new_symbol();
    return named(size.name, symbol(size.name, range_of(size.name)));
  }

  Dim symbol(const std::string& name, Interval range) {
    return symbols_.try_emplace(name, Dim::symbol(name, range)).first->second;
  }

  // The first meaning that a name of the file gets stays.
  Dim named(const std::string& name, const Dim& size) {
    importer_.name_size(name, size);
    return sizes_.try_emplace(name, size).first->second;
  }

  static DType dtype_of(const Declaration& input) {
    const DeclaredType& type = input.type;
    if (!type.unsupported.empty())
      decline_type(cat("the input '", input.name, "'"), type.unsupported);
    if (!type.dtype) throw FormatError(cat("the input '", printable(input.name), "' has no type"));
    return *type.dtype;
  }

  Type declared_type(const Declaration& input) {
    Type type{dtype_of(input), {}, input.type.kind};
    if (!input.type.shape) {
      decline(cat("the file does not say how many axes the input '", input.name, "' has"),
              cat("give its shape, as in --input '", input.name, ":[batch,10]'"));
    }
    for (const DeclaredSize& size : *input.type.shape)
      type.shape.push_back(declared_size(size, type.kind));
    return type;
  }

  Dim specified_size(const DeclaredSize& declared, const AxisSpec& spec) {
    const bool is_named = !declared.value && names_a_size(declared.name);
    if (!spec.size && spec.name.empty() && is_named)
      return declared_size(declared, Type::Kind::Tensor);
    const Interval range = range_of(declared.name);
    if (spec.size && (*spec.size < range.low || *spec.size > range.high)) {
      decline(cat("the axis '", declared.name, "' cannot be ", *spec.size,
                  ": it was exported for sizes from ", range.low, " to ", range.high),
              "export the model again for that size");
    }
    Dim size = spec.size           ? Dim(*spec.size)
               : spec.name.empty() ? b_.graph().new_symbol()
                                   : symbol(spec.name, range);
    if (is_named) named(declared.name, size);
    if (declared.value && size != *declared.value) {
      importer_.distrust_declared_sizes();
      b_.note(NoteKind::Capture,
              "a size that the file fixes is changed; the model's constants may still assume it");
    }
    return size;
  }

  Type specified_type(const Declaration& input, const InputSpec& spec) {
    Type type{dtype_of(input), {}, input.type.kind};
    const bool is_tensor = spec.kind == InputSpec::Kind::Tensor;
    const std::vector<DeclaredSize> declared =
        input.type.shape.value_or(std::vector<DeclaredSize>(spec.axes.size()));
    const auto may_be_one = [](const DeclaredSize& size) { return size.value.value_or(1) == 1; };
    const bool fits =
        is_tensor
            ? spec.dtype.value_or(type.dtype) == type.dtype && spec.axes.size() == declared.size()
            : spec.kind != InputSpec::Kind::None && type.kind == Type::Kind::Tensor &&
                  std::ranges::all_of(declared, may_be_one);
    if (!fits) {
      throw UsageError(cat("the spec ", printable(to_string(spec)), " does not fit the input '",
                           printable(input.name), "', which is ", type.dtype, " with ",
                           declared.size(), " axes"));
    }
    for (size_t axis = 0; axis < declared.size(); ++axis) {
      type.shape.push_back(is_tensor ? specified_size(declared[axis], spec.axes[axis]) : Dim(1));
    }
    return type;
  }

  const std::vector<Declaration>& declared_;
  Builder& b_;
  Importer& importer_;
  std::map<std::string, Interval> ranges_;
  std::vector<const InputSpec*> specs_;
  std::set<std::string> weights_;
  std::map<std::string, Dim> sizes_;    // by their names in the file
  std::map<std::string, Dim> symbols_;  // by their own names
};

// A name that no input has is the output's own.
Dims labelled_shape(const DeclaredType& declared, const Importer& importer) {
  const std::optional<Type> type = importer.type_of(declared);
  if (!type || !declared.shape) return {};
  Dims shape = type->shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const std::string& name = (*declared.shape)[axis].name;
    if (is_anonymous(shape[axis]) && names_a_size(name)) shape[axis] = Dim::symbol(name);
  }
  return shape;
}

}  // namespace

Values add_inputs(const Model& model, const std::vector<InputSpec>& specs, Builder& b,
                  Importer& importer) {
  Inputs inputs(model, b, importer);
  inputs.match(specs);
  return inputs.add();
}

void add_outputs(const Model& model, const Values& results, const Importer& importer,
                 Graph& graph) {
  graph.body.results = results;
  graph.labels = model.labels;
  for (const Declaration& output : model.graph.outputs) {
    if (output.name.empty()) throw FormatError("an output has no name");
    graph.output_names.push_back(output.name);
    graph.labels.output_shapes.push_back(labelled_shape(output.type, importer));
  }
  for (const auto& entry : model.metadata) {
    if (entry.first != kAxisRanges) graph.metadata.push_back(entry);
  }
}

}  // namespace opcast::onnx
