#pragma once

#include <string_view>

namespace space::control {

// In the state folder: where a backup under way has its copy of the database.
inline constexpr std::string_view kBackupDraftFolder = "backup.draft";

}  // namespace space::control
