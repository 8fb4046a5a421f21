#include "launcher/pool.h"

#include <linux/fs.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <optional>

#include "base/limits.h"
#include "base/subprocess.h"

namespace space::launcher {
namespace {

constexpr uint32_t kBlockBytes = 4096;

bool can_reflink(const fs::path& folder) {
  const fs::path original = folder / ".probe";
  const fs::path copy = folder / ".probe-copy";
  ::unlink(original.c_str());
  ::unlink(copy.c_str());
  const Result<Fd> file = open_file(original, O_WRONLY | O_CREAT | O_EXCL);
  const bool can = file && write_all(file->get(), std::string(kBlockBytes, 'x')) && reflink(original, copy);
  ::unlink(original.c_str());
  ::unlink(copy.c_str());
  return can;
}

// As large as the filesystem beneath it, so that only the real disk ever fills.
Status make_image(const fs::path& image) {
  struct statvfs beneath{};
  TRY(check(::statvfs(image.parent_path().c_str(), &beneath), "measure the disk of ", image));
  const uint64_t size = std::clamp(beneath.f_blocks * beneath.f_frsize / kGiB, 16UL, 8192UL) * kGiB;
  const fs::path draft = concat(image, ".draft");
  TRY(remove_tree(draft));
  const Fd file = TRY(open_file(draft, O_RDWR | O_CREAT | O_EXCL));
  TRY(check(::ftruncate(file.get(), static_cast<off_t>(size)), "size ", draft));
  TRY(context(run_program({"mkfs.xfs", "-q", "-K", "-m", "reflink=1", "-s", concat("size=", kBlockBytes),
                           "-l", "size=64m", draft}),
              "format the pool (this needs xfsprogs)"));
  TRY(sync_path(draft));
  TRY(rename_path(draft, image));
  return sync_path(image.parent_path());
}

// Through a node of our own: a container's /dev lacks the devices that were made after it started.
Result<Fd> open_loop(const std::string& name, const fs::path& node) {
  const std::string numbers = TRY(read_file(concat("/sys/block/", name, "/dev")));
  const auto parts = split(trim(numbers), ':');
  const dev_t device = makedev(parse_integer<unsigned>(parts.front()).value_or(0),
                               parse_integer<unsigned>(parts.back()).value_or(0));
  ::unlink(node.c_str());
  TRY(check(::mknod(node.c_str(), S_IFBLK | 0600, device), "make ", node));
  return open_file(node, O_RDONLY);
}

// The device that surviving VMs still use. A second one would mean two filesystems writing one image.
Result<std::optional<Fd>> find_loop(const fs::path& image, const fs::path& node) {
  struct stat wanted{};
  TRY(check(::stat(image.c_str(), &wanted), "stat ", image));
  for (const std::string& name : TRY(list_folder("/sys/block"))) {
    const std::string backing = read_file(concat("/sys/block/", name, "/loop/backing_file")).value_or("");
    if (!backing.contains(image.filename().native())) continue;
    Result<Fd> loop = open_loop(name, node);
    loop_info64 attached{};
    if (!loop || ::ioctl(loop->get(), LOOP_GET_STATUS64, &attached) < 0) {
      // It is being detached, which comes after its last unmount.
      if (errno == ENXIO || errno == ENOENT) continue;
      return fail_errno("examine ", name);
    }
    if (attached.lo_device == wanted.st_dev && attached.lo_inode == wanted.st_ino) return std::move(*loop);
  }
  return std::nullopt;
}

Result<Fd> attach_loop(const fs::path& image, const fs::path& node) {
  const Fd control = TRY(open_file("/dev/loop-control", O_RDWR));
  const Fd file = TRY(open_file(image, O_RDWR));
  loop_config config{.fd = static_cast<uint32_t>(file.get()), .block_size = kBlockBytes};
  // Without direct I/O each page would be cached twice.
  config.info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO;
  for (const Deadline deadline = after(10s);;) {
    const int number = ::ioctl(control.get(), LOOP_CTL_GET_FREE);
    TRY(check(number, "find a free loop device"));
    TRY(open_loop(concat("loop", number), node));
    Fd loop = TRY(open_file(node, O_RDWR));
    if (::ioctl(loop.get(), LOOP_CONFIGURE, &config) == 0) return loop;
    // Somebody else took it first.
    if (errno != EBUSY || Steady::now() > deadline) return fail_errno("attach ", image);
  }
}

}  // namespace

Result<bool> open_pool(const fs::path& pool, const fs::path& image, const fs::path& devices) {
  if (!path_exists(image)) {
    if (can_reflink(pool)) return false;
    TRY(make_image(image));
  }
  const fs::path node = devices / "pool-device";
  std::optional<Fd> loop = TRY(find_loop(image, node));
  if (!loop) loop = TRY(attach_loop(image, node));
  TRY(check(::mount(node.c_str(), pool.c_str(), "xfs", MS_NOATIME | MS_NOSUID | MS_NODEV, "discard,nouuid"),
            "mount the pool, which needs XFS in the kernel or a data folder that can reflink"));
  return true;
}

Status trim_pool(const fs::path& pool, bool is_image) {
  const Fd folder = TRY(open_file(pool, O_RDONLY | O_DIRECTORY | O_NOFOLLOW));
  TRY(check(::syncfs(folder.get()), "sync the pool"));
  fstrim_range everything{.len = UINT64_MAX};
  return is_image ? check(::ioctl(folder.get(), FITRIM, &everything), "trim the pool") : Status();
}

}  // namespace space::launcher
