#pragma once

#include <optional>
#include <string>

#include "launcher/launcher.h"

namespace space::vmm {

// Why a VMM ended, as a sentence. Words from the console are the guest's own, and are made printable.
std::string describe_ending(launcher::Program program, const std::optional<launcher::Ending>& ending,
                            std::string_view console);

}  // namespace space::vmm
