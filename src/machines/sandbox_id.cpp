#include "machines/sandbox_id.h"

#include "base/ids.h"
#include "base/text.h"

namespace space::machines {

std::string short_id(std::string_view id) {
  std::string digits(id.substr(id.find('_') + 1));
  std::erase(digits, '-');
  return digits;
}

std::string full_id(std::string_view text) {
  std::string id(text);
  if (text.size() != kShortIdBytes) return id;
  for (const size_t dash : {8, 13, 18, 23}) id.insert(dash, "-");
  return is_id("", id) ? concat(kSandboxIdPrefix, id) : std::string(text);
}

}  // namespace space::machines
