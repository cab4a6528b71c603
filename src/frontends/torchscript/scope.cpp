#include "frontends/torchscript/scope.h"

#include <utility>

namespace opcast::script {

const Datum* Scope::find(const std::string& name) const {
  const auto found = variables_.find(name);
  return found == variables_.end() ? nullptr : &found->second;
}

Datum Scope::get(const std::string& name) const {
  const Datum* datum = find(name);
  return datum != nullptr ? *datum : Datum();
}

void Scope::remember(const std::string& name) {
  if (levels_.empty()) return;
  const Datum* datum = find(name);
  levels_.back().try_emplace(name, datum != nullptr ? std::optional(*datum) : std::nullopt);
}

void Scope::set(const std::string& name, Datum datum) {
  remember(name);
  variables_.insert_or_assign(name, std::move(datum));
}

void Scope::erase(const std::string& name) {
  remember(name);
  variables_.erase(name);
}

void Scope::undo() {
  for (auto& [name, original] : levels_.back()) {
    if (original) {
      variables_.insert_or_assign(name, std::move(*original));
    } else {
      variables_.erase(name);
    }
  }
  levels_.pop_back();
}

}  // namespace opcast::script
