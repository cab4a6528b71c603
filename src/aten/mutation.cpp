#include "aten/mutation.h"

#include <algorithm>

namespace opcast {
namespace {

Strings functional_names(const Schema& schema) {
  const std::string& name = schema.name;
  if (is_out_variant(schema)) return {name};
  if (name.starts_with("aten::__i"))
    return {"aten::__" + name.substr(std::string_view("aten::__i").size())};
  return {name + "functional", name.substr(0, name.size() - 1)};
}

// A functional form may have further parameters, such as `dtype`, if they have defaults.
bool takes(const Schema& candidate, const Schema& schema) {
  size_t next = 0;
  for (const Parameter& parameter : schema.parameters) {
    if (parameter.is_written && parameter.is_keyword_only) continue;
    if (next == candidate.parameters.size()) return false;
    const Parameter& other = candidate.parameters[next++];
    if (other.type != parameter.type || other.is_list != parameter.is_list) return false;
  }
  return std::all_of(candidate.parameters.begin() + static_cast<ptrdiff_t>(next),
                     candidate.parameters.end(),
                     [](const Parameter& extra) { return extra.default_value.has_value(); });
}

}  // namespace

bool is_in_place(const Schema& schema) {
  return schema.name.ends_with('_') &&
         std::ranges::count_if(schema.parameters, &Parameter::is_written) == 1 &&
         schema.parameters.front().is_written;
}

bool is_out_variant(const Schema& schema) {
  return std::ranges::any_of(schema.parameters, &Parameter::is_written) &&
         std::ranges::all_of(schema.parameters, [](const Parameter& parameter) {
           return !parameter.is_written || parameter.is_keyword_only;
         });
}

const Schema* functional_form(const Schema& schema) {
  if (!is_in_place(schema) && !is_out_variant(schema)) return nullptr;
  for (const std::string& name : functional_names(schema)) {
    for (const Schema& candidate : overloads_of(name)) {
      if (std::ranges::none_of(candidate.parameters, &Parameter::is_written) &&
          takes(candidate, schema))
        return &candidate;
    }
  }
  return nullptr;
}

}  // namespace opcast
