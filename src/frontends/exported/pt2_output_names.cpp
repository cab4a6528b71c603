#include "frontends/exported/pt2_output_names.h"

#include "support/error.h"

namespace opcast {
namespace {

using Names = std::vector<std::string>;

Names as_names(Json keys) {
  Names names;
  for (const Json key : keys.items()) {
    names.push_back(key.is_string() ? key.string() : key.is_integer() ? cat(key.integer()) : "");
  }
  return names;
}

// Nothing for a plain sequence, or for a class whose context is in a form of its own.
Names keys_of(Json node, Json namedtuple_fields) {
  const Json context = node.find("context");
  if (context.is_array()) return as_names(context);
  if (!context.is_string()) return {};
  if (const Json fields = namedtuple_fields.find(context.view())) {
    return as_names(fields["field_names"]);
  }
  if (!context.view().starts_with('[')) return {};
  try {
    const JsonDocument document(context.string(), "a context");
    const std::vector<Json> items = document.root().items();
    // A dataclass lists the fields that are present, then those that are None.
    return as_names(!items.empty() && items[0].is_array() ? items[0] : document.root());
  } catch (const FormatError&) {
    return {};
  }
}

void name_leaves(Json node, const std::string& name, Json namedtuple_fields, Names& leaves) {
  constexpr size_t kLongestPrefix = 200;
  if (!node.find("type")) {
    leaves.push_back(name);
    return;
  }
  const std::vector<Json> children = node.find("children_spec").items();
  const Names keys = keys_of(node, namedtuple_fields);
  const std::string prefix = name.substr(0, kLongestPrefix);
  for (size_t i = 0; i < children.size(); ++i) {
    const bool has_key = keys.size() == children.size() && !keys[i].empty();
    std::string child = has_key ? keys[i] : cat(i);
    if (!prefix.empty()) {
      child = cat(prefix, "_", child);
    } else if (!has_key) {
      child = children.size() == 1 ? "" : cat("output_", child);
    }
    name_leaves(children[i], child, namedtuple_fields, leaves);
  }
}

}  // namespace

std::vector<std::string> pt2_output_names(const std::string& out_spec, Json namedtuple_fields) {
  if (!out_spec.starts_with('[')) return {};
  const JsonDocument document(out_spec, "out_spec");
  const std::vector<Json> version_and_tree = document.root().items();
  Names leaves;
  if (version_and_tree.size() == 2) name_leaves(version_and_tree[1], "", namedtuple_fields, leaves);
  return leaves;
}

}  // namespace opcast
