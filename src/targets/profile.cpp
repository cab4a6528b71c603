#include "targets/profile.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <vector>

// toml++ asserts things that a malformed file breaks, and with NDEBUG it assumes them.
#undef NDEBUG
#define TOML_ASSERT(condition) static_assert(true)
#define TOML_HEADER_ONLY 1
#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

#include "support/error.h"
#include "targets/onnx_schema.h"
#include "targets/probed_table.h"

namespace opcast {
namespace {

constexpr int64_t kProfileVersion = 1;
using Names = std::vector<std::string>;

// The ops that ONNX defines at some opset, and that opcast can write.
Names onnx_op_names() {
  Names names;
  for (const Op op : all_ops()) {
    if (domain_of(op) == Domain::Onnx) names.push_back(to_string(op));
  }
  return names;
}

// The names that any version of `op` gives to its inputs, or to its attributes.
Names parameter_names(Op op, bool of_attributes) {
  Names names;
  for (int opset = kLowestOpset; opset <= newest_opset(); ++opset) {
    const OnnxSchema* schema = find_onnx_schema(op, opset);
    if (schema == nullptr) continue;
    if (of_attributes) {
      for (const auto& rule : schema->attributes) names.emplace_back(rule.name);
    } else {
      for (const auto& input : schema->inputs) names.emplace_back(input.name);
    }
  }
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

// Builds up the limits that one file states. They only ever narrow the target that it extends.
class ProfileReader {
 public:
  explicit ProfileReader(std::string source) : source_(std::move(source)) {}

  Target read(const toml::table& file, std::optional<Release> asked) {
    check_version(file);
    std::optional<Target> base;
    if (const toml::node* name = file.get("extends")) base = extended(*name);
    Target target = narrowed(base, file,
                             {"version", "name", "description", "extends", "probed",
                              "oldest_release", "without_release", "before"});
    const Release release = chosen_release(file, asked);
    if (const toml::node* section = asked ? nullptr : file.get("without_release")) {
      target = ProfileReader(source_).narrowed(target, table(*section), {});
    }
    if (const toml::node* sections = file.get("before")) {
      std::map<Release, const toml::table*, std::greater<>> newest_first;
      for (const auto& [later, section] : table(*sections)) {
        newest_first[release_in(later.str(), later.source())] = &table(section);
      }
      for (const auto& [later, section] : newest_first) {
        if (release < later) target = ProfileReader(source_).narrowed(target, *section, {});
      }
    }
    if (const toml::node* probed = file.get("probed")) {
      // The text starts on the line after its opening quotes.
      target = with_probed_table(target, text(*probed), release, source_,
                                 probed->source().begin.line + 1);
    }
    const toml::node* name = file.get("name");
    target.name = name != nullptr ? text(*name) : std::filesystem::path(source_).stem().string();
    const toml::node* description = file.get("description");
    target.description = description != nullptr ? text(*description) : "";
    settle_opsets(file, target);
    return target;
  }

  [[noreturn]] void fail(const toml::source_region& where, const std::string& message) const {
    throw FormatError(
        printable(cat(source_, ":", std::max<int64_t>(where.begin.line, 1), ": ", message)));
  }

 private:
  Target extended(const toml::node& node) const {
    const std::string given = text(node);
    check_name(given.substr(0, given.find('@')), node.source(), "built-in target",
               builtin_target_names());
    try {
      return load_target(given);
    } catch (const UsageError& error) {
      fail(node.source(), error.what());
    }
  }

  // `keys` are those that `entries` may have besides the limits.
  Target narrowed(const std::optional<Target>& base, const toml::table& entries, Names keys) {
    keys.insert(keys.end(), {
                                "lowest_opset",
                                "highest_opset",
                                "default_opset",
                                "highest_ir_version",
                                "highest_rank",
                                "static_shapes",
                                "control_flow",
                                "int32",
                                "narrows_int64",
                                "narrows_float32",
                                "negative_indices",
                                "exclude_ops",
                                "exclude_dtypes",
                                "boundary_dtypes",
                                "quantized_dtypes",
                                "saturates_int8_products",
                                "slow_inner_gather",
                                "checks_both_branches",
                                "overwrites_in_branches",
                                "packed_heads",
                                "domains",
                                "quantized_forms",
                                "decomposes_in_half",
                                "fuses_decoders",
                                "only_ops",
                                "avoid",
                                "avoid_outputs",
                                "ops",
                            });
    check_keys(entries, keys);
    read_settings(entries);
    read_ops(entries);
    if (!base) return limits_;
    limits_.negative_indices = flag(entries, "negative_indices", base->negative_indices);
    limits_.packed_heads = flag(entries, "packed_heads", base->packed_heads);
    if (!entries.contains("domains") && !entries.contains("only_ops")) {
      limits_.domains = base->domains;
    }
    Target target = intersect(*base, limits_);
    target.quantized_forms = entries.contains("quantized_forms") || entries.contains("only_ops")
                                 ? limits_.quantized_forms
                                 : base->quantized_forms;
    target.fuses_decoders =
        flag(entries, "fuses_decoders", base->fuses_decoders && !entries.contains("only_ops"));
    if (limits_.default_opset) target.default_opset = limits_.default_opset;
    return target;
  }

  Release release_in(std::string_view number, const toml::source_region& where) const {
    const std::optional<Release> release = Release::parse(number);
    if (!release) fail(where, cat("'", number, "' is not a release's number"));
    return *release;
  }

  Release chosen_release(const toml::table& file, std::optional<Release> asked) const {
    if (!asked) return Release::newest();
    const std::string name = std::filesystem::path(source_).stem().string();
    const toml::node* oldest = file.get("oldest_release");
    if (oldest == nullptr) {
      throw UsageError(cat("the target ", name, " has no table of releases; leave out the @"));
    }
    if (*asked < release_in(text(*oldest), oldest->source())) {
      throw UsageError(cat("the oldest release of the target ", name, " is ", text(*oldest),
                           ", so it has no ", *asked));
    }
    return *asked;
  }

  // With an op, a term that is no property has to be one of that op's attributes.
  std::vector<Condition> conditions(const toml::table& entries, std::string_view key,
                                    std::optional<Op> op = std::nullopt) const {
    std::vector<Condition> found;
    for (const toml::node* item : list(entries, key)) {
      const std::string terms = text(*item);
      try {
        found.emplace_back(terms);
      } catch (const FormatError& error) {
        fail(item->source(), error.what());
      }
      for (const std::string& name : op ? found.back().attribute_names() : Names()) {
        check_name(name, item->source(), cat("attribute of ", *op), parameter_names(*op, true));
      }
    }
    return found;
  }

  void check_version(const toml::table& file) const {
    const toml::node* version = file.get("version");
    if (version == nullptr)
      fail({}, cat("a profile starts with `version = ", kProfileVersion, "`"));
    if (integer(*version, 0, INT32_MAX) != kProfileVersion) {
      fail(version->source(), cat("this opcast reads only profiles of version ", kProfileVersion));
    }
  }

  void read_settings(const toml::table& file) {
    const auto number = [&](const char* key, int64_t low, int otherwise) {
      const toml::node* node = file.get(key);
      return node != nullptr ? static_cast<int>(integer(*node, low, INT32_MAX)) : otherwise;
    };
    limits_.lowest_opset = std::max(number("lowest_opset", 1, kLowestOpset), kLowestOpset);
    limits_.highest_opset =
        std::min(number("highest_opset", kLowestOpset, INT32_MAX), newest_opset());
    limits_.highest_ir_version = number("highest_ir_version", lowest_ir_version(kLowestOpset),
                                        lowest_ir_version(newest_opset()));
    if (file.contains("highest_rank")) limits_.highest_rank = number("highest_rank", 1, 0);
    if (file.contains("default_opset")) limits_.default_opset = number("default_opset", 1, 0);
    limits_.avoided = conditions(file, "avoid");
    limits_.avoided_results = conditions(file, "avoid_outputs");
    limits_.narrows_float32 = flag(file, "narrows_float32", false);
    limits_.static_shapes = flag(file, "static_shapes", false);
    limits_.narrows_int64 = flag(file, "narrows_int64", false);
    limits_.negative_indices = flag(file, "negative_indices", false);
    limits_.slow_inner_gather = flag(file, "slow_inner_gather", false);
    limits_.checks_both_branches = flag(file, "checks_both_branches", false);
    limits_.overwrites_in_branches = flag(file, "overwrites_in_branches", false);
    limits_.saturates_int8_products = flag(file, "saturates_int8_products", false);
    limits_.packed_heads = flag(file, "packed_heads", false);
    for (const toml::node* name : list(file, "domains")) limits_.domains.push_back(text(*name));
    for (const toml::node* name : list(file, "quantized_forms")) {
      limits_.quantized_forms.push_back(one_of(*name, "quantized form",
                                               {"matmul_4bit", "matmul_8bit", "gather_blocks",
                                                "folded_casts", "symmetric", "whole_layers"}));
    }
    limits_.decomposes_in_half = flag(file, "decomposes_in_half", false);
    limits_.fuses_decoders = flag(file, "fuses_decoders", false);
    limits_.boundary_dtypes = dtypes(file, "boundary_dtypes");
    limits_.quantized_dtypes = dtypes(file, "quantized_dtypes");
    const DTypeSet excluded = dtypes(file, "exclude_dtypes");
    // ONNX has no other dtype for shapes, so a chip without int64 still has to read it there.
    limits_.int32 = flag(file, "int32", false) || excluded.has(DType::I64);
    limits_.dtypes = DTypeSet::all() - (excluded - DTypeSet{DType::I64}) - limits_.boundary_dtypes -
                     limits_.quantized_dtypes;
  }

  void read_ops(const toml::table& file) {
    if (file.contains("only_ops")) {
      limits_.lists_kernels = true;
      for (const toml::node* name : list(file, "only_ops")) {
        limits_.ops[op(text(*name), name->source())].kernels = {
            {kLowestOpset, INT32_MAX, DTypeSet::all()}};
      }
    }
    for (const toml::node* name : list(file, "exclude_ops")) {
      limits_.ops[op(text(*name), name->source())].excluded = DTypeSet::all();
    }
    if (!flag(file, "control_flow", true)) {
      for (const Op op : {Op::If, Op::Loop}) limits_.ops[op].excluded = DTypeSet::all();
    }
    if (const toml::node* ops = file.get("ops")) {
      for (const auto& [name, entry] : table(*ops)) {
        const Op limited = op(name.str(), name.source());
        if (limited != Op::Custom) read_op(limited, table(entry));
      }
    }
  }

  void read_op(Op op, const toml::table& entry) {
    check_keys(entry, {"dtypes", "exclude_dtypes", "constant_operands", "attributes", "ranks",
                       "most_inputs", "most_outputs", "avoid"});
    Target::OpLimits& limits = limits_.ops[op];
    limits.avoided = conditions(entry, "avoid", op);
    limits.excluded = limits.excluded | dtypes(entry, "exclude_dtypes");
    if (entry.contains("dtypes")) {
      limits.excluded = limits.excluded | (DTypeSet::all() - dtypes(entry, "dtypes"));
    }
    for (const toml::node* name : list(entry, "constant_operands")) {
      limits.constant_operands.push_back(
          one_of(*name, cat("operand of ", op), parameter_names(op, false)));
    }
    for (const toml::node* rank : list(entry, "ranks"))
      limits.ranks.push_back(integer(*rank, 0, INT32_MAX));
    if (const toml::node* most = entry.get("most_inputs"))
      limits.most_inputs = integer(*most, 1, INT32_MAX);
    if (const toml::node* most = entry.get("most_outputs"))
      limits.most_outputs = integer(*most, 1, INT32_MAX);
    const toml::node* attributes = entry.get("attributes");
    if (attributes == nullptr) return;
    for (const auto& [name, unused] : table(*attributes)) {
      check_name(name.str(), name.source(), cat("attribute of ", op), parameter_names(op, true));
      Names& allowed = limits.attribute_values[std::string(name.str())];
      for (const toml::node* value : list(table(*attributes), name.str())) {
        allowed.push_back(value->is_string() ? text(*value)
                                             : to_string(integer(*value, INT32_MIN, INT32_MAX)));
      }
    }
  }

  void settle_opsets(const toml::table& file, Target& target) const {
    while (target.highest_opset >= target.lowest_opset &&
           lowest_ir_version(target.highest_opset) > target.highest_ir_version) {
      --target.highest_opset;
    }
    if (target.lowest_opset <= target.highest_opset) return;
    for (const char* key : {"highest_ir_version", "highest_opset", "lowest_opset", "probed"}) {
      if (const toml::node* culprit = file.get(key)) {
        fail(culprit->source(), cat("no opset is left: the lowest is ", target.lowest_opset,
                                    " and the highest is ", target.highest_opset));
      }
    }
  }

  void check_name(std::string_view name, const toml::source_region& where, const std::string& what,
                  const Names& known) const {
    if (std::find(known.begin(), known.end(), name) != known.end()) return;
    const std::string match = closest_match(name, known);
    constexpr size_t kMostToList = 24;
    std::string hint;
    if (known.size() <= kMostToList) hint = cat("; the choices are ", join(known, ", "));
    if (!match.empty()) hint = cat("; did you mean '", match, "'?");
    fail(where, cat("unknown ", what, " '", name, "'", hint));
  }

  void check_keys(const toml::table& entries, const Names& known) const {
    for (const auto& [key, unused] : entries) check_name(key.str(), key.source(), "key", known);
  }

  std::string one_of(const toml::node& node, const std::string& what, const Names& known) const {
    check_name(text(node), node.source(), what, known);
    return text(node);
  }

  // A vendor's list may name ONNX ops that opcast never writes; they all map to Op::Custom, whose
  // limits nothing reads.
  Op op(std::string_view name, const toml::source_region& where) const {
    const std::optional<Op> found = op_from_name(name);
    if (found && domain_of(*found) == Domain::Onnx) return *found;
    if (!is_unwritten_onnx_op(name)) check_name(name, where, "ONNX operator", onnx_op_names());
    return Op::Custom;
  }

  DTypeSet dtypes(const toml::table& entries, std::string_view key) const {
    Names known;
    for (int index = 0; index <= static_cast<int>(DType::F8E5M2); ++index) {
      known.push_back(to_string(static_cast<DType>(index)));
    }
    DTypeSet found;
    for (const toml::node* name : list(entries, key)) {
      found.add(dtype_from_name(one_of(*name, "dtype", known)).value_or(DType::F32));
    }
    return found;
  }

  std::vector<const toml::node*> list(const toml::table& entries, std::string_view key) const {
    std::vector<const toml::node*> items;
    const toml::node* node = entries.get(key);
    if (node == nullptr) return items;
    if (!node->is_array()) fail(node->source(), cat("'", key, "' takes a list in brackets"));
    for (const toml::node& item : *node->as_array()) items.push_back(&item);
    return items;
  }

  const toml::table& table(const toml::node& node) const {
    if (!node.is_table()) fail(node.source(), "expected a table");
    return *node.as_table();
  }

  std::string text(const toml::node& node) const {
    if (!node.is_string()) fail(node.source(), "expected text in quotes");
    return node.as_string()->get();
  }

  int64_t integer(const toml::node& node, int64_t low, int64_t high) const {
    if (!node.is_integer()) fail(node.source(), "expected a whole number");
    const int64_t value = node.as_integer()->get();
    if (value < low) fail(node.source(), cat(value, " is too small: the least is ", low));
    if (value > high) fail(node.source(), cat(value, " is too large"));
    return value;
  }

  bool flag(const toml::table& entries, std::string_view key, bool otherwise) const {
    const toml::node* node = entries.get(key);
    if (node == nullptr) return otherwise;
    if (!node->is_boolean()) fail(node->source(), cat("'", key, "' is true or false"));
    return node->as_boolean()->get();
  }

  std::string source_;
  Target limits_;
};

bool is_beyond_ascii(char byte) { return static_cast<unsigned char>(byte) >= 0x80; }

// toml++ is undefined on most letters beyond ASCII unless they are in a string or a comment, so
// it first sees the text without them.
void check_letters(const ProfileReader& reader, std::string_view text) {
  if (std::ranges::none_of(text, is_beyond_ascii)) return;
  std::string masked(text);
  std::ranges::replace_if(masked, is_beyond_ascii, '?');
  try {
    static_cast<void>(toml::parse(masked));
  } catch (const toml::parse_error& error) {
    for (size_t line = 1; line < error.source().begin.line; ++line) {
      text.remove_prefix(text.find('\n') + 1);
    }
    if (std::ranges::none_of(text.substr(0, text.find('\n')), is_beyond_ascii)) throw;
    reader.fail(error.source(), cat(error.description(),
                                    "; only ASCII may stand outside quotes, "
                                    "so look for a curly quote or a no-break space"));
  }
}

}  // namespace

Target parse_profile(std::string_view text, const std::string& source,
                     std::optional<Release> release) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  constexpr int64_t kMostDots = 5000;  // each may open a table, and toml++ recurses on those
  ProfileReader reader(source);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    reader.fail({}, "the profile is in UTF-16; save it as UTF-8");
  }
  if (std::ranges::count(text, '.') > kMostDots) {
    reader.fail({}, cat("the profile is past the limit of ", kMostDots, " dots"));
  }
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  try {
    check_letters(reader, text);
    return reader.read(toml::parse(text), release);
  } catch (const toml::parse_error& error) {
    reader.fail(error.source(), std::string(error.description()));
  }
}

}  // namespace opcast
