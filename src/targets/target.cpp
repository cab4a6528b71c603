#include "targets/target.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <mutex>

#include "support/diagnostics.h"
#include "support/embedded.h"
#include "targets/onnx_schema.h"
#include "targets/probed_table.h"
#include "targets/profile.h"

namespace opcast {
namespace {

constexpr uintmax_t kLargestProfile = 1 << 20;

// `given` is a built-in target's name, and perhaps "@RELEASE".
Target load_builtin(const std::string& given) {
  const size_t sign = given.find('@');
  const std::string name = given.substr(0, sign);
  const std::string profile = cat("targets/", name, ".toml");
  std::optional<Release> release;
  if (sign != std::string::npos) {
    release = Release::parse(given.substr(sign + 1));
    if (!release) {
      throw UsageError(
          printable(cat("the target '", given, "' needs a release's number after the @")));
    }
  }
  Target target = parse_profile(embedded_file(profile), profile, release);
  std::string table;
  for (const char* ending : {".txt", "-releases.txt"}) {
    for (const EmbeddedFile& file : embedded_files()) {
      if (file.name == cat("kernels/", name, ending)) table += file.text;
    }
    if (!release) break;
  }
  if (!table.empty()) {
    target = with_probed_table(target, table, release.value_or(Release::newest()), name);
  }
  target.name = given;
  return target;
}

// Every export asks for its target several times, and parsing costs more than a small model does.
Target remembered_builtin(const std::string& given) {
  static std::recursive_mutex mutex;  // a built-in target may extend another
  static std::map<std::string, Target> loaded;
  const std::lock_guard lock(mutex);
  const auto found = loaded.find(given);
  return found != loaded.end() ? found->second
                               : loaded.emplace(given, load_builtin(given)).first->second;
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
  limits.avoided.insert(limits.avoided.end(), more.avoided.begin(), more.avoided.end());
  limits.most_inputs = lower_limit(limits.most_inputs, more.most_inputs);
  limits.most_outputs = lower_limit(limits.most_outputs, more.most_outputs);
}

}  // namespace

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

bool Target::takes_packed_heads() const {
  const auto takes_three_axes = [&](Op op) {
    const auto limits = ops.find(op);
    return limits == ops.end() || limits->second.ranks.empty() ||
           std::ranges::count(limits->second.ranks, 3) != 0;
  };
  return packed_heads && takes_three_axes(Op::Attention) && takes_three_axes(Op::RotaryEmbedding);
}

std::vector<std::string> builtin_target_names() {
  return {"onnxruntime", "onnx",   "tensorrt",         "tensorrt-8",
          "openvino",    "opencv", "onnxruntime-cuda", "onnxruntime-genai",
          "qnn"};
}

Target load_target(const std::string& name_or_file) {
  const std::vector<std::string> names = builtin_target_names();
  const std::string name = name_or_file.substr(0, name_or_file.find('@'));
  const bool is_profile = name_or_file.ends_with(".toml");
  if (!is_profile && std::ranges::count(names, name) != 0) return remembered_builtin(name_or_file);
  std::error_code ignored;
  if (is_profile || name.find_first_of("./") != std::string::npos ||
      std::filesystem::exists(name_or_file, ignored)) {
    return load_file(name_or_file);
  }
  const std::string match = closest_match(name, names);
  throw UsageError(printable(cat("unknown target '", name_or_file, "'",
                                 match.empty() ? "" : cat(" (did you mean '", match, "'?)"),
                                 "; name one of ", join(names, ", "), ", or a profile file")));
}

Target intersect(const Target& a, const Target& b) {
  Target both = a;
  if (b.name.starts_with(a.name + "@")) {
    both.name = b.name;
  } else if (a.name != b.name && !a.name.starts_with(b.name + "@")) {
    both.name = cat(a.name, "+", b.name);
  }
  if (!a.default_opset || (b.default_opset && b.default_opset < a.default_opset)) {
    both.default_opset = b.default_opset;
  }
  both.lowest_opset = std::max(a.lowest_opset, b.lowest_opset);
  both.highest_opset = std::min(a.highest_opset, b.highest_opset);
  both.highest_ir_version = std::min(a.highest_ir_version, b.highest_ir_version);
  both.highest_rank = lower_limit(a.highest_rank, b.highest_rank);
  both.static_shapes = a.static_shapes || b.static_shapes;
  both.int32 = a.int32 || b.int32;
  both.narrows_int64 = a.narrows_int64 || b.narrows_int64;
  both.narrows_float32 = a.narrows_float32 || b.narrows_float32;
  both.avoided.insert(both.avoided.end(), b.avoided.begin(), b.avoided.end());
  both.avoided_results.insert(both.avoided_results.end(), b.avoided_results.begin(),
                              b.avoided_results.end());
  both.negative_indices = a.negative_indices && b.negative_indices;
  both.saturates_int8_products = a.saturates_int8_products || b.saturates_int8_products;
  both.slow_inner_gather = a.slow_inner_gather || b.slow_inner_gather;
  both.checks_both_branches = a.checks_both_branches || b.checks_both_branches;
  both.overwrites_in_branches = a.overwrites_in_branches || b.overwrites_in_branches;
  both.packed_heads = a.packed_heads && b.packed_heads;
  both.domains = common_items(a.domains, b.domains);
  both.quantized_forms = common_items(a.quantized_forms, b.quantized_forms);
  // This form is a demand, where the others are offers.
  const auto is_symmetric = [](const Target& each) {
    return std::ranges::count(each.quantized_forms, "symmetric") != 0;
  };
  if (is_symmetric(a) != is_symmetric(b)) both.quantized_forms.emplace_back("symmetric");
  both.decomposes_in_half = a.decomposes_in_half || b.decomposes_in_half;
  both.fuses_decoders = a.fuses_decoders && b.fuses_decoders;
  both.dtypes = a.dtypes & b.dtypes;
  both.boundary_dtypes =
      ((a.dtypes | a.boundary_dtypes) & (b.dtypes | b.boundary_dtypes)) - both.dtypes;
  both.quantized_dtypes =
      ((a.dtypes | a.quantized_dtypes) & (b.dtypes | b.quantized_dtypes)) - both.dtypes;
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
  const int usual = target.default_opset.value_or(default_opset());
  const int opset =
      requested.value_or(std::max(target.lowest_opset, std::min(usual, target.highest_opset)));
  if (opset >= target.lowest_opset && opset <= target.highest_opset) return opset;
  const int nearest = opset < target.lowest_opset ? target.lowest_opset : target.highest_opset;
  throw UnsupportedError(
      {Refusal{nullptr, "",
               cat("the target ", target.name, " takes opsets ", target.lowest_opset, " to ",
                   target.highest_opset, ", not ", opset),
               cat("use opset ", nearest, ", or the target 'onnx' for the specification alone")}});
}

}  // namespace opcast
