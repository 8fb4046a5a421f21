#include "launcher/program_root.h"

#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <array>

#include "base/subprocess.h"
#include "launcher/confine.h"
#include "shim/messages.h"

namespace space::embedded {
std::string_view gvisor_shim();
}  // namespace space::embedded

namespace space::launcher {
namespace {

constexpr std::array kFirmware = {"bios-microvm.bin", "qboot.rom", "pvh.bin", "linuxboot_dma.bin",
                                  "kvmvapic.bin"};
// Some distributions build the emulator as a module.
constexpr std::string_view kEmulatorModule = "/usr/lib/x86_64-linux-gnu/qemu/accel-tcg-x86_64.so";
constexpr std::string_view kLoaderCache = "/etc/ld.so.cache";
constexpr std::string_view kOwnCopyFolder = "/program";

Result<fs::path> make_place(const fs::path& root, const fs::path& inside) {
  fs::path place = root / inside.relative_path();
  TRY(make_folder(place.parent_path(), 0755));
  return place;
}

Status add_empty_file(const fs::path& root, const fs::path& inside) {
  return write_file(TRY(make_place(root, inside)), "", 0);
}

Status add_file(const fs::path& root, const fs::path& source, const fs::path& inside) {
  TRY(add_empty_file(root, inside));
  const fs::path place = root / inside.relative_path();
  return check(::mount(source.c_str(), place.c_str(), nullptr, MS_BIND, nullptr), "bind ", source);
}

Status copy_program(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::copy_file(from, to, error);
  if (error) return os_failure(error.value(), concat("copy ", from));
  return {};
}

Status add_device(const fs::path& root, const fs::path& inside, dev_t number, mode_t mode, gid_t group = 0) {
  const fs::path place = TRY(make_place(root, inside));
  TRY(check(::mknod(place.c_str(), S_IFCHR, number), "make ", inside));
  TRY(check(::chown(place.c_str(), 0, group), "chown ", inside));
  return check(::chmod(place.c_str(), mode), "chmod ", inside);
}

Status add_qemu_files(const fs::path& root, const fs::path& program) {
  const std::string folders = TRY(run_program({program, "-L", "help"}));
  for (const char* name : kFirmware) {
    for (const std::string_view folder : split(trim(folders), '\n')) {
      if (!path_exists(fs::path(folder) / name)) continue;
      TRY(add_file(root, fs::path(folder) / name, fs::path(kFirmwareFolder) / name));
      break;
    }
  }
  if (path_exists(kEmulatorModule)) TRY(add_file(root, kEmulatorModule, kEmulatorModule));
  return {};
}

Status add_libraries(const fs::path& root, const fs::path& program) {
  // ldd fails on a static program.
  const auto libraries = parse_libraries(run_program({"ldd", program}).value_or(""));
  for (const fs::path& library : libraries) TRY(add_file(root, library, library));
  if (!libraries.empty() && path_exists(kLoaderCache)) TRY(add_file(root, kLoaderCache, kLoaderCache));
  return {};
}

Status add_gvisor_files(const fs::path& root, const fs::path& versions) {
  for (const std::string_view place :
       {shim::kVersionsFolder, shim::kWorkFolder, std::string_view("/proc"), std::string_view("/tmp")})
    TRY(make_folder(concat(root, place), 0755));
  TRY(write_file(concat(root, shim::kShimProgram), embedded::gvisor_shim(), 0755));
  return check(
      ::mount(versions.c_str(), concat(root, shim::kVersionsFolder).c_str(), nullptr, MS_BIND, nullptr),
      "bind ", versions);
}

}  // namespace

std::vector<fs::path> parse_libraries(std::string_view listing) {
  std::vector<fs::path> libraries;
  for (const std::string_view line : split(listing, '\n')) {
    const size_t start = line.find('/');
    const size_t end = line.rfind(" (0x");
    if (start >= end || end == std::string_view::npos) continue;
    const std::string_view path = line.substr(start, end - start);
    libraries.push_back(fs::path(path.substr(0, path.find(" => "))).lexically_normal());
  }
  return libraries;
}

Result<ProgramRoot> make_program_root(Program kind, const fs::path& program, const fs::path& folder) {
  if (program.empty()) return fail(Code::failed_precondition, "it is not installed");
  std::error_code error;
  const fs::path real = fs::canonical(program, error);
  if (error) return os_failure(error.value(), program.native());
  if ((fs::status(real, error).permissions() & fs::perms::others_exec) == fs::perms::none) {
    return fail(Code::failed_precondition, "not every user may run it: chmod a+rx ", real);
  }

  TRY(make_folder(folder));
  TRY(check(::mount("jail", folder.c_str(), "tmpfs", 0, "mode=755"), "mount ", folder));
  TRY(add_device(folder, "/dev/null", makedev(1, 3), 0666));
  TRY(add_device(folder, "/dev/urandom", makedev(1, 9), 0444));
  if (kind != Program::gvisor) {
    TRY(add_libraries(folder, real));
    TRY(add_device(folder, "/dev/kvm", makedev(10, 232), 0660, kKvmGroup));
  }
  if (kind == Program::gvisor) {
    TRY(add_gvisor_files(folder, real));
  } else if (kind == Program::qemu) {
    TRY(add_file(folder, real, real));
    TRY(add_qemu_files(folder, real));
  } else {
    // Jails run copies, so nothing would stop the host's file from being overwritten in place.
    TRY(copy_program(real, TRY(make_place(folder, real))));
    TRY(add_device(folder, "/dev/net/tun", makedev(10, 200), 0666));
  }
  for (const JailFile file :
       {JailFile::disk, JailFile::memory, JailFile::devices, JailFile::kernel, JailFile::initramfs}) {
    TRY(add_empty_file(folder, jail_path(file)));
  }
  TRY(make_folder(concat(folder, kScratchFolder)));
  TRY(make_folder(concat(folder, kOwnCopyFolder)));

  mount_attr sealed{.attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID, .propagation = MS_PRIVATE};
  TRY(check(::mount_setattr(AT_FDCWD, folder.c_str(), AT_RECURSIVE, &sealed, sizeof sealed), "seal ",
            folder));
  return ProgramRoot{.folder = folder,
                     .program = kind == Program::gvisor ? fs::path(shim::kShimProgram) : real};
}

Result<fs::path> mount_own_copy(const ProgramRoot& root) {
  const fs::path folder = concat(root.folder, kOwnCopyFolder);
  TRY(check(::mount("program", folder.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, "mode=755,huge=never"),
            "mount ", folder));
  TRY(copy_program(root.folder / root.program.relative_path(), folder / root.program.filename()));
  mount_attr sealed{.attr_set = MOUNT_ATTR_RDONLY};
  TRY(check(::mount_setattr(AT_FDCWD, folder.c_str(), 0, &sealed, sizeof sealed), "seal ", folder));
  return kOwnCopyFolder / root.program.filename();
}

}  // namespace space::launcher
