// The variables at one point of a Dockerfile. Those of the base image are known only to the builder, so a
// word that names any other than these is left for it to expand.
#pragma once

#include <map>
#include <optional>

#include "templates/dockerfile/words.h"

namespace space::templates {

class VariableScope {
 public:
  // Nothing if it takes the builder to tell.
  Result<std::optional<std::string>> value_of(const Word& word) const;
  // For where no image has a say: what is not set here is empty.
  Result<std::string> expand(const Word& word) const;
  std::optional<std::string> find(const std::string& name) const;

  void set_env(const std::string& name, const std::optional<std::string>& value);
  // `text` is what the plan gets. An ENV of that name stays in force.
  void set_arg(const std::string& name, const std::optional<std::string>& value, std::string text);
  void declare_unset(const std::string& name);

  // The ARGs that have a value, for a stage that continues this one.
  const std::map<std::string, std::string>& arg_texts() const { return arg_texts_; }

 private:
  void set(const std::string& name, const std::optional<std::string>& value);

  std::map<std::string, std::string> values_;
  std::map<std::string, std::string> arg_texts_;
  std::set<std::string> unset_;
  std::set<std::string> env_names_;
};

}  // namespace space::templates
