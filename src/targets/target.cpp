#include "targets/target.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "support/diagnostics.h"
#include "support/embedded.h"
#include "targets/onnx_schema.h"
#include "targets/profile.h"
#include "targets/table_text.h"

namespace opcast {
namespace {

constexpr uintmax_t kLargestProfile = 1 << 20;

// In the order of Target::Defect.
constexpr std::array<std::string_view, 8> kDefectNames = {
    "beyond24", "beyond32", "beyond53", "overflow", "negative", "nonfinite", "empty", "unrounded"};

void read_kernel_line(std::string_view line, Target& target) {
  const std::vector<std::string_view> words = split_text(line, ' ');
  const std::optional<Op> op = op_from_name(words.at(0));
  if (!op) throw InternalError(cat("a kernel table names the unknown op ", words[0]));
  Target::Kernels kernels{table_number(words.at(1)), table_number(words.at(2))};
  for (size_t index = 3; index < words.size(); ++index) {
    const std::vector<std::string_view> column = split_text(words[index], '=');
    const auto* defect = std::find(kDefectNames.begin(), kDefectNames.end(), column.at(0));
    check_invariant(column[0] == "runs" || defect != kDefectNames.end(), "unknown kernel defect");
    (column[0] == "runs"
         ? kernels.dtypes
         : kernels.defects[static_cast<Target::Defect>(defect - kDefectNames.begin())]) =
        table_dtypes(column.at(1));
  }
  target.ops[*op].kernels.push_back(std::move(kernels));
}

Target load_builtin(const std::string& name) {
  const std::string profile = cat("targets/", name, ".toml");
  Target target = parse_profile(embedded_file(profile), profile);
  const std::string table = cat("kernels/", name, ".txt");
  for (const EmbeddedFile& file : embedded_files()) {
    if (file.name != table) continue;
    target.lists_kernels = true;
    for (const std::string_view line : split_text(file.text, '\n')) {
      if (!line.starts_with('#')) read_kernel_line(line, target);
    }
  }
  return target;
}

Target load_file(const std::string& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error)
    throw FormatError(printable(cat("cannot read the profile ", path, ": ", error.message())));
  if (size > kLargestProfile)
    throw FormatError(printable(cat(path, " is too large to be a profile")));
  std::ifstream file(path, std::ios::binary);
  if (!file) throw FormatError(printable(cat("cannot open the profile ", path)));
  return parse_profile(std::string(std::istreambuf_iterator<char>(file), {}), path);
}

std::optional<int64_t> lower_limit(std::optional<int64_t> a, std::optional<int64_t> b) {
  return a && b ? std::min(a, b) : a ? a : b;
}

template <typename T>
std::vector<T> common_items(std::vector<T> a, const std::vector<T>& b) {
  std::erase_if(a, [&](const T& item) { return std::find(b.begin(), b.end(), item) == b.end(); });
  return a;
}

std::vector<Target::Kernels> common_kernels(const std::vector<Target::Kernels>& a,
                                            const std::vector<Target::Kernels>& b) {
  std::vector<Target::Kernels> common;
  for (const Target::Kernels& first : a) {
    for (const Target::Kernels& second : b) {
      Target::Kernels both{std::max(first.first_opset, second.first_opset),
                           std::min(first.last_opset, second.last_opset),
                           first.dtypes & second.dtypes, first.defects};
      for (const auto& [defect, dtypes] : second.defects) {
        both.defects[defect] = both.defects[defect] | dtypes;
      }
      if (both.first_opset <= both.last_opset) common.push_back(std::move(both));
    }
  }
  return common;
}

// Everything but the kernels.
void add_limits(Target::OpLimits& limits, const Target::OpLimits& more) {
  limits.excluded = limits.excluded | more.excluded;
  for (const std::string& name : more.constant_operands) limits.constant_operands.push_back(name);
  for (const auto& [name, allowed] : more.attribute_values) {
    const auto [entry, is_new] = limits.attribute_values.emplace(name, allowed);
    if (!is_new) entry->second = common_items(entry->second, allowed);
  }
  if (!more.ranks.empty()) {
    limits.ranks = limits.ranks.empty() ? more.ranks : common_items(limits.ranks, more.ranks);
    if (limits.ranks.empty()) limits.excluded = DTypeSet::all();
  }
  limits.most_inputs = lower_limit(limits.most_inputs, more.most_inputs);
  limits.most_outputs = lower_limit(limits.most_outputs, more.most_outputs);
}

}  // namespace

bool Target::takes_packed_heads() const {
  const auto takes_three_axes = [&](Op op) {
    const auto limits = ops.find(op);
    return limits == ops.end() || limits->second.ranks.empty() ||
           std::ranges::count(limits->second.ranks, 3) != 0;
  };
  return packed_heads && takes_three_axes(Op::Attention) && takes_three_axes(Op::RotaryEmbedding);
}

std::vector<std::string> builtin_target_names() {
  return {"onnxruntime", "onnx", "tensorrt", "tensorrt-8", "openvino", "opencv"};
}

Target load_target(const std::string& name_or_file) {
  const std::vector<std::string> names = builtin_target_names();
  if (std::find(names.begin(), names.end(), name_or_file) != names.end()) {
    return load_builtin(name_or_file);
  }
  std::error_code ignored;
  if (name_or_file.find_first_of("./") != std::string::npos ||
      std::filesystem::exists(name_or_file, ignored)) {
    return load_file(name_or_file);
  }
  const std::string match = closest_match(name_or_file, names);
  throw UsageError(printable(cat("unknown target '", name_or_file, "'",
                                 match.empty() ? "" : cat(" (did you mean '", match, "'?)"),
                                 "; name one of ", join(names, ", "), ", or a profile file")));
}

Target intersect(const Target& a, const Target& b) {
  Target both = a;
  if (a.name != b.name) both.name = cat(a.name, "+", b.name);
  both.lowest_opset = std::max(a.lowest_opset, b.lowest_opset);
  both.highest_opset = std::min(a.highest_opset, b.highest_opset);
  both.highest_ir_version = std::min(a.highest_ir_version, b.highest_ir_version);
  both.highest_rank = lower_limit(a.highest_rank, b.highest_rank);
  both.static_shapes = a.static_shapes || b.static_shapes;
  both.int32 = a.int32 || b.int32;
  both.narrows_int64 = a.narrows_int64 || b.narrows_int64;
  both.negative_indices = a.negative_indices && b.negative_indices;
  both.saturates_int8_products = a.saturates_int8_products || b.saturates_int8_products;
  both.slow_inner_gather = a.slow_inner_gather || b.slow_inner_gather;
  both.packed_heads = a.packed_heads && b.packed_heads;
  both.domains = common_items(a.domains, b.domains);
  both.dtypes = a.dtypes & b.dtypes;
  both.boundary_dtypes =
      ((a.dtypes | a.boundary_dtypes) & (b.dtypes | b.boundary_dtypes)) - both.dtypes;
  both.lists_kernels = a.lists_kernels || b.lists_kernels;
  for (const auto& [op, limits] : b.ops) add_limits(both.ops[op], limits);
  if (!b.lists_kernels) return both;
  for (auto& [op, limits] : both.ops) {
    const auto found = b.ops.find(op);
    const auto theirs =
        found == b.ops.end() ? std::vector<Target::Kernels>() : found->second.kernels;
    limits.kernels = a.lists_kernels ? common_kernels(limits.kernels, theirs) : theirs;
  }
  return both;
}

int choose_opset(const Target& target, std::optional<int> requested) {
  if (requested && (*requested < kLowestOpset || *requested > newest_opset())) {
    throw UsageError(cat("opset ", *requested, " is out of range: opcast writes opsets ",
                         kLowestOpset, " to ", newest_opset()));
  }
  const int opset = requested.value_or(
      std::max(target.lowest_opset, std::min(default_opset(), target.highest_opset)));
  if (opset >= target.lowest_opset && opset <= target.highest_opset) return opset;
  const int nearest = opset < target.lowest_opset ? target.lowest_opset : target.highest_opset;
  throw UnsupportedError(
      {Refusal{nullptr, "",
               cat("the target ", target.name, " takes opsets ", target.lowest_opset, " to ",
                   target.highest_opset, ", not ", opset),
               cat("use opset ", nearest, ", or the target 'onnx' for the specification alone")}});
}

}  // namespace opcast
