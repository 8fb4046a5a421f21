#pragma once

#include <optional>
#include <string>

#include "launcher/launcher.h"

namespace space::runtime {

enum class EndKind : uint8_t { crash, reboot, power_off };

// What the guest said last counts for more than how its VMM then went.
EndKind kind_of_ending(const std::optional<launcher::VmmExit>& ending, std::string_view console);
// For any kind but a crash.
std::string_view describe_on_purpose(EndKind kind);

// Why a VMM ended, as a sentence. Words from the console are the guest's own, and are made printable.
std::string describe_ending(launcher::Program program, const std::optional<launcher::VmmExit>& ending,
                            std::string_view console);

}  // namespace space::runtime
