#include "launcher/pool_image.h"

#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/fsmap.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <ranges>

#include "base/limits.h"
#include "base/log.h"
#include "base/subprocess.h"
#include "base/undo.h"

namespace space::launcher {
namespace {

// Until the server says what it wants. VMs of an earlier server may be writing meanwhile.
constexpr uint64_t kFirstFreeBytes = 512 * kMiB;
// Even a removal writes a little.
constexpr uint64_t kLeastFreeBytes = 64 * kMiB;
constexpr uint32_t kExtentsAtOnce = 512;

// A stretch of the image.
struct Stretch {
  uint64_t offset = 0;
  uint64_t length = 0;

  uint64_t end() const { return offset + length; }
};

Result<struct stat> status_of(const fs::path& path) {
  struct stat status{};
  TRY(check(::lstat(path.c_str(), &status), "stat ", path));
  return status;
}

// Where the file's bytes from `begin` to `end` lie, in the file's order.
Result<std::vector<Stretch>> stretches_of(int file, uint64_t begin, uint64_t end) {
  std::vector<uint64_t> buffer((sizeof(fiemap) + (kExtentsAtOnce * sizeof(fiemap_extent))) /
                               sizeof(uint64_t));
  auto* map = reinterpret_cast<fiemap*>(buffer.data());
  std::vector<Stretch> found;
  for (uint64_t at = begin; at < end;) {
    map->fm_start = at;
    map->fm_length = end - at;
    map->fm_extent_count = kExtentsAtOnce;
    TRY(check(::ioctl(file, FS_IOC_FIEMAP, map), "map the withheld blocks"));
    if (map->fm_mapped_extents == 0) return fail(Code::corrupt, "the pool's file `withheld` has a hole");
    for (const fiemap_extent& extent : std::span(&map->fm_extents[0], map->fm_mapped_extents)) {
      if (extent.fe_logical > at || (extent.fe_flags & ~FIEMAP_EXTENT_LAST) != FIEMAP_EXTENT_UNWRITTEN)
        return fail(Code::corrupt, "the pool's file `withheld` has been written to");
      const uint64_t until = std::min<uint64_t>(end, extent.fe_logical + extent.fe_length);
      found.push_back({extent.fe_physical + (at - extent.fe_logical), until - at});
      at = until;
    }
  }
  return found;
}

Result<std::vector<Stretch>> free_stretches(int folder) {
  std::vector<uint64_t> buffer(fsmap_sizeof(kExtentsAtOnce) / sizeof(uint64_t));
  auto* map = reinterpret_cast<fsmap_head*>(buffer.data());
  map->fmh_count = kExtentsAtOnce;
  fsmap& last = map->fmh_keys[1];
  last.fmr_device = last.fmr_flags = UINT32_MAX;
  last.fmr_physical = last.fmr_owner = last.fmr_offset = UINT64_MAX;
  for (std::vector<Stretch> found;; fsmap_advance(map)) {
    TRY(check(::ioctl(folder, FS_IOC_GETFSMAP, map), "map the pool's free blocks"));
    const std::span records(&map->fmh_recs[0], map->fmh_entries);
    for (const fsmap& record : records) {
      if ((record.fmr_flags & FMR_OF_SPECIAL_OWNER) != 0 && record.fmr_owner == FMR_OWN_FREE)
        found.push_back({record.fmr_physical, record.fmr_length});
    }
    if (records.empty() || (records.back().fmr_flags & FMR_OF_LAST) != 0) return found;
  }
}

int allocate(int file, int mode, Stretch stretch) {
  return TEMP_FAILURE_RETRY(
      ::fallocate(file, mode, static_cast<off_t>(stretch.offset), static_cast<off_t>(stretch.length)));
}

Status cut_to(int file, uint64_t size) {
  return check(::ftruncate(file, static_cast<off_t>(size)), "resize the pool");
}

// The image and the file `withheld`, which no other process changes for as long as this lives.
class OpenImage {
 public:
  static Result<OpenImage> lock(const fs::path& image, const fs::path& withheld) {
    OpenImage opened;
    opened.image_ = TRY(open_file(image, O_RDWR));
    struct flock whole{.l_type = F_WRLCK};
    TRY(check(::fcntl(opened.image_.get(), F_OFD_SETLKW, &whole), "lock ", image));
    opened.withheld_ = TRY(open_file(withheld, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK));
    // The folder is the server's, which must not be able to choose what is punched out.
    struct stat status{};
    TRY(check(::fstat(opened.withheld_.get(), &status), "stat ", withheld));
    if (!S_ISREG(status.st_mode) || status.st_uid != 0 || status.st_nlink != 1)
      return fail(Code::forbidden, withheld, " is not a plain file of root's");
    return opened;
  }

  Result<uint64_t> withheld_bytes() const { return file_size(withheld_.get()); }

  Status withhold(uint64_t bytes) const {
    if (bytes == 0) return {};
    const uint64_t before = TRY(withheld_bytes());
    if (allocate(withheld_.get(), 0, {before, bytes}) < 0) {
      const Failure failed = fail_errno("withhold the pool's free blocks");
      TRY(cut_to(withheld_.get(), before));
      return failed;
    }
    // Or a crash could hand them back to the pool as holes.
    TRY(check(::fsync(withheld_.get()), "sync the withheld blocks"));
    return punch_withheld(before);
  }

  Status punch_withheld(uint64_t from) const {
    for (const Stretch& stretch : TRY(stretches_of(withheld_.get(), from, TRY(withheld_bytes()))))
      TRY(punch(stretch));
    return {};
  }

  Status release(uint64_t bytes) const {
    uint64_t kept = TRY(withheld_bytes());
    const std::vector<Stretch> stretches = TRY(stretches_of(withheld_.get(), kept - bytes, kept));
    Status backed;
    for (const Stretch& stretch : std::views::reverse(stretches)) {
      backed = back(stretch);
      if (!backed) {
        TRY(punch(stretch));
        break;
      }
      kept -= stretch.length;
    }
    TRY(cut_to(withheld_.get(), kept));
    return backed;
  }

  Status lengthen(uint64_t bytes) const {
    const uint64_t before = TRY(file_size(image_.get()));
    const Status backed = back({before, bytes});
    TRY(cut_to(image_.get(), backed ? before + bytes : before));
    TRY(backed);
    return check(::fsync(image_.get()), "sync the pool's image");
  }

  // All that is not withheld.
  Status back_the_rest() const {
    std::vector<Stretch> holes = TRY(stretches_of(withheld_.get(), 0, TRY(withheld_bytes())));
    std::ranges::sort(holes, {}, &Stretch::offset);
    const uint64_t size = TRY(file_size(image_.get()));
    holes.push_back({size, 0});
    uint64_t at = 0;
    for (const Stretch& hole : holes) {
      if (hole.offset > at) TRY(back({at, hole.offset - at}));
      at = hole.end();
    }
    return {};
  }

  // Leaves it allocated.
  Status erase(Stretch stretch) const {
    if (allocate(image_.get(), FALLOC_FL_ZERO_RANGE, stretch) == 0) return {};
    // tmpfs has no such call.
    if (errno != EOPNOTSUPP) return fail_errno("erase the pool's free blocks");
    TRY(punch(stretch));
    return back(stretch);
  }

 private:
  // A host that cannot is known by can_preallocate.
  Status back(Stretch stretch) const {
    if (allocate(image_.get(), 0, stretch) == 0 || errno == EOPNOTSUPP) return {};
    return fail_errno("allocate room for the pool");
  }

  Status punch(Stretch stretch) const {
    if (allocate(image_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, stretch) == 0 ||
        errno == EOPNOTSUPP)
      return {};
    return fail_errno("give the pool's room back");
  }

  Fd image_;
  Fd withheld_;
};

uint64_t whole_mib_above(uint64_t amount, uint64_t level) {
  return (amount - std::min(amount, level)) / kMiB * kMiB;
}

// Frozen, so that no block is taken into use between being listed and being erased.
Status erase_while_frozen(const OpenImage& image, int folder) {
  TRY(check(::ioctl(folder, FIFREEZE, 0), "freeze the pool"));
  const Undo thaw([&] { ::ioctl(folder, FITHAW, 0); });
  for (const Stretch& stretch : TRY(free_stretches(folder))) TRY(image.erase(stretch));
  return {};
}

}  // namespace

Result<uint64_t> free_bytes_at(const fs::path& path) {
  struct statvfs status{};
  TRY(check(::statvfs(path.c_str(), &status), "measure ", path));
  return status.f_bavail * status.f_frsize;
}

bool can_preallocate(const fs::path& folder) {
  constexpr uint64_t kProbeBytes = 64 * kKiB;
  const Result<Fd> probe = open_file(folder, O_TMPFILE | O_WRONLY);
  if (!probe) return probe.error().code == Code::disk_full;
  if (allocate(probe->get(), 0, {0, kProbeBytes}) < 0) return errno != EOPNOTSUPP;
  struct stat status{};
  return ::fstat(probe->get(), &status) == 0 &&
         std::cmp_greater_equal(status.st_blocks * S_BLKSIZE, kProbeBytes);
}

Result<uint64_t> PoolImage::unbacked_bytes() const {
  // Before and after, since the pool may be growing or shrinking.
  const off_t withheld_before = TRY(status_of(withheld_path())).st_size;
  const struct stat image = TRY(status_of(image_));
  const off_t withheld = std::max(withheld_before, TRY(status_of(withheld_path())).st_size);
  return std::max<off_t>(0, image.st_size - withheld - (image.st_blocks * S_BLKSIZE));
}

Status PoolImage::secure() const {
  // A launcher may have been killed as it erased.
  ::ioctl(TRY(open_file(pool_, O_RDONLY | O_DIRECTORY)).get(), FITHAW, 0);
  // The pool's files change owners with the server's user.
  std::ignore = ::lchown(withheld_path().c_str(), 0, 0);
  const OpenImage image = TRY(OpenImage::lock(image_, withheld_path()));
  const bool is_secured = TRY(image.withheld_bytes()) > 0 && TRY(unbacked_bytes()) == 0;
  if (is_secured) return {};
  TRY(image.withhold(whole_mib_above(TRY(free_bytes_at(pool_)), kFirstFreeBytes)));
  if (TRY(unbacked_bytes()) > TRY(free_bytes_at(image_))) return {};
  // The server starts all the same, and holds the guests until a resize has done this.
  log::if_failed(image.back_the_rest(), image_);
  return {};
}

Status PoolImage::resize(uint64_t free_bytes) const {
  const OpenImage image = TRY(OpenImage::lock(image_, withheld_path()));
  const uint64_t wanted = std::max(free_bytes, kLeastFreeBytes);
  const uint64_t present = TRY(free_bytes_at(pool_));
  TRY(image.withhold(whole_mib_above(present, wanted)));
  if (const uint64_t owed = TRY(unbacked_bytes()); owed > 0 && can_preallocate(image_.parent_path())) {
    if (owed > TRY(free_bytes_at(image_)))
      return fail(Code::disk_full, "the pool needs ", owed / kMiB, " MiB of the host's disk to be safe");
    TRY(image.back_the_rest());
  }

  const uint64_t lacking = whole_mib_above(wanted, present);
  const uint64_t released = std::min(lacking, TRY(image.withheld_bytes()));
  if (released > 0) TRY(image.release(released));
  if (released == lacking) return {};
  TRY(image.lengthen(lacking - released));
  const Fd loop = TRY(open_file(device_, O_RDONLY));
  TRY(check(::ioctl(loop.get(), LOOP_SET_CAPACITY), "lengthen the pool's device"));
  TRY(context(run_program({"xfs_growfs", "-d", pool_}), "grow the pool"));
  return {};
}

Status PoolImage::erase_free_blocks() const {
  const OpenImage image = TRY(OpenImage::lock(image_, withheld_path()));
  const Fd folder = TRY(open_file(pool_, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
  TRY(image.punch_withheld(0));
  TRY(erase_while_frozen(image, folder.get()));
  // XFS had set some of those blocks aside for other files' next writes. From now on it gets clean ones.
  TRY(context(run_program({"xfs_spaceman", "-c", "prealloc -s", pool_}), "free the pool's unused blocks"));
  return erase_while_frozen(image, folder.get());
}

}  // namespace space::launcher
