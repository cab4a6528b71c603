// The variables of one call of a function, whose changes inside a branch or a loop can be undone.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "frontends/torchscript/datum.h"

namespace opcast::script {

class Scope {
 public:
  // A variable that did not exist has no datum.
  using Originals = std::map<std::string, std::optional<Datum>>;

  // Null if there is no such variable.
  const Datum* find(const std::string& name) const;
  // None if there is none.
  Datum get(const std::string& name) const;
  void set(const std::string& name, Datum datum);
  void erase(const std::string& name);

  // These nest.
  void begin() { levels_.emplace_back(); }
  void undo();
  // The variables that were set or erased since `begin`, as they were then.
  const Originals& originals() const { return levels_.back(); }

 private:
  void remember(const std::string& name);

  std::map<std::string, Datum> variables_;
  std::vector<Originals> levels_;
};

}  // namespace opcast::script
