// A backup is a tar archive: a header, then files, then a digest of all that came before.
#pragma once

#include "base/archive.h"
#include "base/digest.h"
#include "base/files.h"

namespace space::backup {

inline constexpr std::string_view kDatabaseFile = "spaceport.db";
inline constexpr std::string_view kMasterKeyFile = "master.key";
// The folders of an archive, as of a data folder.
inline constexpr std::string_view kBackupState = "state/";
inline constexpr std::string_view kBackupStore = "store/";

class BackupWriter {
 public:
  explicit BackupWriter(ByteSink sink) : archive_(std::move(sink)) {}

  Status begin();
  Status add(std::string_view name, std::string_view bytes);
  Status add_file(std::string_view name, const fs::path& path);
  Status finish();

 private:
  Status begin_entry(std::string_view name, uint64_t size);
  Status write(std::string_view bytes);

  ArchiveWriter archive_;
  RunningDigest digest_;
};

// Passes the present file's bytes to a sink. It must be called, once.
using ReadEntry = std::function<Status(const ByteSink&)>;
// Shows each file to `take`. Only a success says that the archive was whole and unaltered.
Status read_backup(int descriptor,
                   const std::function<Status(const std::string& name, const ReadEntry&)>& take);

}  // namespace space::backup
