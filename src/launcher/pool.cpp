#include "launcher/pool.h"

#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>

#include "base/limits.h"
#include "base/log.h"
#include "base/subprocess.h"
#include "base/undo.h"

namespace space::launcher {
namespace {

constexpr uint32_t kBlockBytes = 4096;
// It grows from there in groups of half this size. XFS keeps about 0.7% for itself, which cannot be withheld.
constexpr uint64_t kFirstImageBytes = 16 * kGiB;

Result<bool> can_reflink(const fs::path& folder) {
  const fs::path original = folder / ".probe";
  const fs::path copy = folder / ".probe-copy";
  ::unlink(original.c_str());
  ::unlink(copy.c_str());
  const Undo clean([&] {
    ::unlink(original.c_str());
    ::unlink(copy.c_str());
  });
  const Fd file = TRY(open_file(original, O_WRONLY | O_CREAT | O_EXCL));
  TRY(context(write_all(file.get(), std::string(kBlockBytes, 'x')), original));
  const Status copied = reflink(original, copy);
  if (!copied && copied.error().code == Code::disk_full) return Failure(copied.error());
  return copied.has_value();
}

Status make_image(const fs::path& image) {
  const fs::path draft = concat(image, ".draft");
  TRY(remove_tree(draft));
  const Fd file = TRY(open_file(draft, O_RDWR | O_CREAT | O_EXCL));
  TRY(check(::ftruncate(file.get(), static_cast<off_t>(kFirstImageBytes)), "size ", draft));
  TRY(context(run_program({"mkfs.xfs", "-q", "-K", "-m", "reflink=1,rmapbt=0", "-d", "agcount=2", "-s",
                           concat("size=", kBlockBytes), "-l", "size=64m", draft}),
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

// A pool that VMs of an earlier version still use keeps that version's mount option `discard`, by which XFS
// would punch free blocks out of the image. Recent kernels keep this setting until the device is removed.
Status refuse_discards(const fs::path& node) {
  const std::string mounts = TRY(read_file("/proc/self/mounts"));
  const auto discards = [&](std::string_view line) {
    return line.starts_with(concat(node, ' ')) && line.contains(",discard");
  };
  if (std::ranges::none_of(split(mounts, '\n'), discards)) return {};
  struct stat device{};
  TRY(check(::stat(node.c_str(), &device), "stat the pool's device"));
  const fs::path folder = concat("/sys/dev/block/", major(device.st_rdev), ':', minor(device.st_rdev));
  return write_file(folder / "queue/discard_max_bytes", "0");
}

}  // namespace

Result<std::optional<PoolImage>> open_pool(const fs::path& pool, const fs::path& image,
                                           const fs::path& devices) {
  if (!path_exists(image)) {
    const Result<bool> is_native = can_reflink(pool);
    // On a full disk only its files show that the folder has been the pool.
    const bool was_native = !is_native && !TRY(list_folder(pool)).empty();
    if (was_native || TRY(is_native)) return std::nullopt;
    TRY(make_image(image));
  }
  const fs::path node = devices / "pool-device";
  std::optional<Fd> loop = TRY(find_loop(image, node));
  if (!loop) loop = TRY(attach_loop(image, node));
  TRY(check(::mount(node.c_str(), pool.c_str(), "xfs", MS_NOATIME | MS_NOSUID | MS_NODEV, "nouuid"),
            "mount the pool, which needs XFS in the kernel or a data folder that can reflink"));
  log::if_failed(refuse_discards(node), image);
  return PoolImage(pool, image, node);
}

}  // namespace space::launcher
