// What Linux prints on its console as it ends on purpose. These are a guest's word, and decide only its own
// fate.
#pragma once

#include <string_view>

namespace space::protocol {

inline constexpr std::string_view kRebootWords = "reboot: Restarting system";
// "Power down", or "Power off not available" where the VMM has no power switch.
inline constexpr std::string_view kPowerOffWords = "reboot: Power ";
inline constexpr std::string_view kHaltWords = "reboot: System halted";

}  // namespace space::protocol
