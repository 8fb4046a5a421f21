#include "guest/walk.h"

#include <fts.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "base/files.h"
#include "base/limits.h"
#include "guest/file_ops.h"
#include "guest/kernel.h"
#include "guest/listing.h"

namespace space::guest {
namespace {

// Under gVisor, such a file has only one time.
bool is_templates_own(const struct stat& status) {
  const auto is_modified_at = [&](timespec time) {
    return time.tv_sec == status.st_mtim.tv_sec && time.tv_nsec == status.st_mtim.tv_nsec;
  };
  return is_modified_at(status.st_atim) && is_modified_at(status.st_ctim);
}

uint64_t stamp_of(const char* path, const struct stat& status) {
  if (!is_on_gvisor || S_ISDIR(status.st_mode)) return stamp_on_ext4(status);
  // gVisor keeps no inode's number or change time through a boot, so the bytes that the guest wrote must
  // tell.
  Stamp stamp(status);
  stamp.mix(status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  if (!S_ISREG(status.st_mode) || is_templates_own(status)) return stamp.value;
  const Fd file = open_file(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK).value_or(Fd());
  std::vector<uint64_t> words(std::min<uint64_t>((status.st_size / 8) + 1, 32 * kKiB));
  for (off_t at = 0; at < status.st_size; at += 8 * std::ssize(words)) {
    std::ranges::fill(words, 0);
    if (!read_at(file.get(), {reinterpret_cast<char*>(words.data()), 8 * words.size()}, at)) break;
    for (const uint64_t word : words) stamp.mix(word, stamp.value >> 32U);
  }
  return stamp.value;
}

int by_name(const FTSENT** first, const FTSENT** second) {
  return std::strcmp((*first)->fts_name, (*second)->fts_name);
}

}  // namespace

Status walk_files(const protocol::WalkFiles& request, const Sink& sink) {
  const std::string& root = request.root;
  std::array<char*, 2> roots{const_cast<char*>(root.c_str()), nullptr};
  const std::unique_ptr<FTS, decltype(&::fts_close)> tree(
      ::fts_open(roots.data(), FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR | FTS_XDEV, by_name), ::fts_close);
  if (!tree) return fail_errno("walk ", root);

  Listing listing(sink);
  dev_t device = 0;
  while (FTSENT* entry = ::fts_read(tree.get())) {
    // What cannot be examined has just been removed.
    if (entry->fts_info == FTS_DP || entry->fts_info == FTS_NS || entry->fts_info == FTS_DNR) continue;
    if (entry->fts_info == FTS_ERR) return os_failure(entry->fts_errno, concat("walk ", entry->fts_path));
    if (entry->fts_level == FTS_ROOTLEVEL) device = entry->fts_statp->st_dev;
    // What is mounted on a folder says nothing about the disk.
    const struct stat& status = *entry->fts_statp;
    const bool is_mount = is_other_mount(status, device);
    TRY(listing.add(entry->fts_path, status.st_mode, is_mount ? 0 : stamp_of(entry->fts_path, status)));
    // A change at any depth copies a folder into the overlay's upper layer, which gives it a new change time.
    const bool may_skip =
        request.skips_templates_folders && is_on_gvisor && entry->fts_level != FTS_ROOTLEVEL;
    if (!may_skip || entry->fts_info != FTS_D || is_mount || !is_templates_own(status)) continue;
    Stamp stamp(status);
    stamp.mix(status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    TRY(listing.add_unlisted(entry->fts_path, stamp.value));
    ::fts_set(tree.get(), entry, FTS_SKIP);
  }
  return listing.flush();
}

}  // namespace space::guest
