// The program and arguments that a RUN, CMD, ENTRYPOINT or HEALTHCHECK stands for.
#pragma once

#include "templates/dockerfile/syntax.h"

namespace space::templates {

// `shell` runs whatever is not a JSON array.
std::vector<std::string> command_of(const Instruction& instruction, const std::vector<std::string>& shell);

// The target and the id of a "mount=type=cache,…", as BuildStep::caches has them.
Result<std::pair<std::string, std::string>> cache_of(std::string_view flag);

// Empty for HEALTHCHECK NONE.
Result<std::vector<std::string>> health_check_of(const Instruction& instruction,
                                                 const std::vector<std::string>& shell);

}  // namespace space::templates
