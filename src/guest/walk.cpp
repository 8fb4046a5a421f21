#include "guest/walk.h"

#include <fts.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/limits.h"
#include "guest/file_ops.h"
#include "protocol/file_walk.h"

namespace space::guest {
namespace {

using protocol::FileType;

// Each greeting may rewrite these, so they would differ between any two machines.
constexpr std::array<std::string_view, 6> kAgentsOwn = {"/etc/hostname",
                                                        "/etc/hosts",
                                                        "/etc/resolv.conf",
                                                        "/etc/ld.so.preload",
                                                        "/etc/ssl/certs/ca-certificates.crt",
                                                        "/usr/local/share/ca-certificates/spaceport.crt"};

// FNV-1a over whole numbers: every agent, of whatever release, must give the same stamp.
uint64_t stamp_of(const struct stat& status) {
  uint64_t stamp = 0xcbf29ce484222325;
  const auto mix = [&](auto... numbers) {
    ((stamp = (stamp ^ static_cast<uint64_t>(numbers)) * 0x100000001b3), ...);
  };
  mix(status.st_mode, status.st_uid, status.st_gid);
  // A folder's times only repeat what its entries say. No program can set a file's change time back.
  if (!S_ISDIR(status.st_mode))
    mix(status.st_ino, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  return stamp;
}

int by_name(const FTSENT** first, const FTSENT** second) {
  return std::strcmp((*first)->fts_name, (*second)->fts_name);
}

}  // namespace

Status walk_files(const std::string& root, const Sink& sink) {
  std::array<char*, 2> roots{const_cast<char*>(root.c_str()), nullptr};
  const std::unique_ptr<FTS, decltype(&::fts_close)> tree(
      ::fts_open(roots.data(), FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_XDEV, by_name), ::fts_close);
  if (!tree) return fail_errno("walk ", root);

  std::string batch;
  dev_t device = 0;
  while (const FTSENT* entry = ::fts_read(tree.get())) {
    // What cannot be examined has just been removed.
    if (entry->fts_info == FTS_DP || entry->fts_info == FTS_NS || entry->fts_info == FTS_DNR) continue;
    if (entry->fts_info == FTS_ERR) return os_failure(entry->fts_errno, concat("walk ", entry->fts_path));
    const std::string_view path = entry->fts_path;
    if (entry->fts_level == FTS_ROOTLEVEL) device = entry->fts_statp->st_dev;
    if (std::ranges::find(kAgentsOwn, path) != kAgentsOwn.end()) continue;
    // What is mounted on a folder says nothing about the disk.
    const uint64_t stamp = entry->fts_statp->st_dev == device ? stamp_of(*entry->fts_statp) : 0;
    batch += static_cast<char>(type_of(entry->fts_statp->st_mode));
    batch.append(reinterpret_cast<const char*>(&stamp), sizeof stamp);
    batch += path;
    batch += '\0';
    if (batch.size() >= 64 * kKiB) TRY(sink(std::exchange(batch, {})));
  }
  return batch.empty() ? Status() : sink(batch);
}

}  // namespace space::guest
