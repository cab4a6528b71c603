#include "targets/probed_table.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>

#include "support/error.h"
#include "targets/table_text.h"

namespace opcast {
namespace {

using Words = std::vector<std::string_view>;

// In the order of Target::Defect.
constexpr std::array<std::string_view, 8> kDefectNames = {
    "beyond24", "beyond32", "beyond53", "overflow", "negative", "nonfinite", "empty", "unrounded"};

int opset_at(const Words& words, size_t index) {
  const std::string_view word = index < words.size() ? words[index] : "";
  int opset = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), opset);
  if (error != std::errc() || end != word.data() + word.size() || opset < 1 || opset > INT16_MAX) {
    throw FormatError("expected the first and the last opset");
  }
  return opset;
}

DTypeSet dtypes_in(std::string_view list) {
  DTypeSet dtypes;
  for (const std::string_view name : split_text(list, ',')) {
    const std::optional<DType> dtype = dtype_from_name(name);
    if (!dtype) throw FormatError(cat("unknown dtype '", name, "'"));
    dtypes.add(*dtype);
  }
  return dtypes;
}

// From "OP FIRST LAST runs=float16,float32 nonfinite=float16". `lacks` is the opposite of `runs`.
Target::Kernels read_kernels(const Words& words) {
  Target::Kernels kernels{opset_at(words, 1), opset_at(words, 2), DTypeSet::all()};
  for (size_t index = 3; index < words.size(); ++index) {
    const size_t sign = std::min(words[index].find('='), words[index].size());
    const std::string_view column = words[index].substr(0, sign);
    const DTypeSet dtypes = dtypes_in(words[index].substr(std::min(sign + 1, words[index].size())));
    const auto* defect = std::ranges::find(kDefectNames, column);
    if (column == "runs") {
      kernels.dtypes = dtypes;
    } else if (column == "lacks") {
      kernels.dtypes = kernels.dtypes - dtypes;
    } else if (defect != kDefectNames.end()) {
      kernels.defects[static_cast<Target::Defect>(defect - kDefectNames.begin())] = dtypes;
    } else {
      throw FormatError(cat("unknown column '", column, "'"));
    }
  }
  return kernels;
}

// The table starts with the newest release. Each line "before RELEASE" then starts a section with
// what the releases before that one lack besides.
class TableReader {
 public:
  TableReader(const Target& target, Release release) : release_(release) {
    measured_.name = target.name;
    measured_.lowest_opset = target.lowest_opset;
    measured_.highest_opset = target.highest_opset;
    measured_.highest_ir_version = target.highest_ir_version;
    measured_.negative_indices = measured_.packed_heads = measured_.lists_kernels = true;
    measured_.fuses_decoders = target.fuses_decoders;
    measured_.domains = target.domains;
    measured_.quantized_forms = target.quantized_forms;
  }

  const Target& measured() const { return measured_; }

  void read(std::string_view line) {
    const Words words = split_text(line, ' ');
    if (words.empty() || words[0].starts_with('#')) return;
    if (words[0] == "before") {
      const std::optional<Release> later = Release::parse(words.back());
      if (!later) throw FormatError("expected a release, such as 1.20");
      is_difference_ = true;
      applies_ = release_ < *later;
    } else if (applies_ && words[0] == "opsets") {
      measured_.lowest_opset = std::max(measured_.lowest_opset, opset_at(words, 1));
      measured_.highest_opset = std::min(measured_.highest_opset, opset_at(words, 2));
    } else if (applies_) {
      read_op(words);
    }
  }

 private:
  void read_op(const Words& words) {
    const std::optional<Op> op = op_from_name(words[0]);
    if (!op) throw FormatError(cat("unknown ONNX operator '", words[0], "'"));
    Target::OpLimits& limits = measured_.ops[*op];
    if (words.size() > 1 && words[1] == "avoid") {
      limits.avoided.emplace_back(join(Words(words.begin() + 2, words.end()), " "));
      return;
    }
    const Target::Kernels kernels = read_kernels(words);
    if (!is_difference_) return limits.kernels.push_back(kernels);
    limits.kernels =
        common_kernels(limits.kernels, {{0, kernels.first_opset - 1, DTypeSet::all()},
                                        kernels,
                                        {kernels.last_opset + 1, INT32_MAX, DTypeSet::all()}});
  }

  Release release_;
  Target measured_;
  bool is_difference_ = false;
  bool applies_ = true;
};

}  // namespace

Target with_probed_table(const Target& target, std::string_view table, Release release,
                         const std::string& source, size_t first_line) {
  TableReader reader(target, release);
  for (size_t number = first_line; !table.empty(); ++number) {
    const size_t end = std::min(table.find('\n'), table.size());
    try {
      reader.read(table.substr(0, end));
    } catch (const FormatError& error) {
      throw FormatError(printable(cat(source, ":", number, ": ", error.what())));
    }
    table.remove_prefix(std::min(end + 1, table.size()));
  }
  return intersect(target, reader.measured());
}

}  // namespace opcast
