#include "templates/dockerfile/scope.h"

#include "templates/build/variables.h"

namespace space::templates {

Result<std::optional<std::string>> VariableScope::value_of(const Word& word) const {
  for (const std::string& name : word.variables) {
    if (!values_.contains(name) && !unset_.contains(name)) return std::nullopt;
  }
  return TRY(expand(word));
}

Result<std::string> VariableScope::expand(const Word& word) const {
  return expand_variables(word.text, values_);
}

std::optional<std::string> VariableScope::find(const std::string& name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) return std::nullopt;
  return found->second;
}

void VariableScope::set_env(const std::string& name, const std::optional<std::string>& value) {
  env_names_.insert(name);
  set(name, value);
}

void VariableScope::set_arg(const std::string& name, const std::optional<std::string>& value,
                            std::string text) {
  arg_texts_[name] = std::move(text);
  if (!env_names_.contains(name)) set(name, value);
}

void VariableScope::declare_unset(const std::string& name) {
  if (!env_names_.contains(name) && !arg_texts_.contains(name)) unset_.insert(name);
}

void VariableScope::set(const std::string& name, const std::optional<std::string>& value) {
  unset_.erase(name);
  values_.erase(name);
  if (value) values_[name] = *value;
}

}  // namespace space::templates
