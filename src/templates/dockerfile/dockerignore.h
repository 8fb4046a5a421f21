// Which files of a build's folder stay out of it, by the rules of Docker's .dockerignore.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"

namespace space::templates {

// One name against a pattern of *, ? and [...]. A ? stands for a character, not a byte.
bool name_matches(const std::string& pattern, const std::string& name);

class IgnoreRules {
 public:
  static Result<IgnoreRules> parse(std::string_view text);

  // The path is relative to the build's folder. The last rule that matches it or a folder above it decides.
  bool excludes(std::string_view path) const;
  // Whether a ! rule could bring back something in this excluded folder.
  bool may_include_below(std::string_view folder) const;

 private:
  struct Rule {
    std::vector<std::string> parts;
    bool is_exception = false;
  };

  std::vector<Rule> rules_;
};

}  // namespace space::templates
