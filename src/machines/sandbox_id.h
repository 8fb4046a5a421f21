// A sandbox's id has a short form, its 32 hex digits alone, which fits in a host name.
#pragma once

#include <string>
#include <string_view>

namespace space::machines {

inline constexpr std::string_view kSandboxIdPrefix = "sbx_";
// A variable with this value holds, in the guest, the short id of whichever sandbox it is in.
inline constexpr std::string_view kOwnIdValue = "spaceport-own-id";

inline constexpr size_t kShortIdBytes = 32;

std::string short_id(std::string_view id);
// Text that is not a short id comes back as it is.
std::string full_id(std::string_view text);

}  // namespace space::machines
