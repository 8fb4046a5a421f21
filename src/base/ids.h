// Random bytes, and ids that sort by age.
#pragma once

#include <string>
#include <string_view>

namespace space {

// From the kernel's generator, fit for keys.
std::string random_bytes(size_t count);

// `prefix`, then a UUIDv7. Ids made later by this process sort later.
std::string new_id(std::string_view prefix);

// Whether `text` is `prefix` and a lower-case UUID, and so safe as a file name.
bool is_id(std::string_view prefix, std::string_view text);

}  // namespace space
