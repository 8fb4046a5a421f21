#pragma once

#include "control/backup_archive.h"

namespace space::control {

struct BackupParts {
  std::function<Status(const std::string& text)> master_key;  // Before any object.
  std::function<Status(const std::string& name, const std::string& bytes)> object;
};

// Writes a backup's database to a file, and hands over the rest. Only a success says that it was whole.
Status unpack_backup(int descriptor, const fs::path& database, const BackupParts& take);

}  // namespace space::control
