// The words of a Dockerfile: its quotes and backslashes, read as Docker reads them.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/result.h"

namespace space::templates {

struct Word {
  std::string text;                 // For expand_variables.
  std::set<std::string> variables;  // Those that it names.
};

Result<Word> unquote(std::string_view word);

// At the spaces outside quotes. The words keep their quotes and backslashes.
std::vector<std::string> split_words(std::string_view text);

}  // namespace space::templates
