#include "guest/walk.h"

#include <fts.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/files.h"
#include "base/limits.h"
#include "guest/file_ops.h"
#include "guest/kernel.h"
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

// Under gVisor, such a file has only one time.
bool is_templates_own(const struct stat& status) {
  const auto is_modified_at = [&](timespec time) {
    return time.tv_sec == status.st_mtim.tv_sec && time.tv_nsec == status.st_mtim.tv_nsec;
  };
  return is_modified_at(status.st_atim) && is_modified_at(status.st_ctim);
}

// FNV-1a over whole numbers: every agent, of whatever release, must give the same stamp.
uint64_t stamp_of(const char* path, const struct stat& status) {
  uint64_t stamp = 0xcbf29ce484222325;
  const auto mix = [&](auto... numbers) {
    ((stamp = (stamp ^ static_cast<uint64_t>(numbers)) * 0x100000001b3), ...);
  };
  mix(status.st_mode, status.st_uid, status.st_gid);
  // A folder's times only repeat what its entries say. No program can set a file's change time back.
  if (S_ISDIR(status.st_mode)) return stamp;
  if (!is_on_gvisor) {
    mix(status.st_ino, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    return stamp;
  }
  // gVisor keeps neither of those through a boot, so the bytes of what the guest has written must tell.
  mix(status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  if (!S_ISREG(status.st_mode) || is_templates_own(status)) return stamp;
  const Fd file = open_file(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK).value_or(Fd());
  std::vector<uint64_t> words(std::min<uint64_t>((status.st_size / 8) + 1, 32 * kKiB));
  for (off_t at = 0; at < status.st_size; at += 8 * std::ssize(words)) {
    std::ranges::fill(words, 0);
    if (!read_at(file.get(), {reinterpret_cast<char*>(words.data()), 8 * words.size()}, at)) break;
    for (const uint64_t word : words) mix(word, stamp >> 32U);
  }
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
    const uint64_t stamp =
        is_other_mount(*entry->fts_statp, device) ? 0 : stamp_of(entry->fts_path, *entry->fts_statp);
    batch += static_cast<char>(type_of(entry->fts_statp->st_mode));
    batch.append(reinterpret_cast<const char*>(&stamp), sizeof stamp);
    batch += path;
    batch += '\0';
    if (batch.size() >= 64 * kKiB) TRY(sink(std::exchange(batch, {})));
  }
  return batch.empty() ? Status() : sink(batch);
}

}  // namespace space::guest
