// Variables in a plan's text, replaced as Docker does it: $V, ${V}, ${V-w}, ${V+w} and ${V?w}, those three
// also with a colon, and ${V#p}, ${V%p} and ${V/p/w}, also with the first sign doubled. \$ is a dollar and
// \\ a backslash; quotes are text.
#pragma once

#include <map>
#include <string>

#include "base/result.h"

namespace space::templates {

// A variable that is not set is empty. Fails with invalid on any other form of ${…}.
Result<std::string> expand_variables(std::string_view text,
                                     const std::map<std::string, std::string>& variables);

// Text that expands to `text` itself.
std::string escape_variables(std::string_view text);

// Removes the name with which `text` begins, and gives it. Empty if there is none.
std::string take_variable_name(std::string_view& text);

}  // namespace space::templates
