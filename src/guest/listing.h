// How files are described, which the agent and the host's reader of disks must do alike.
#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <functional>

#include "base/files.h"
#include "base/limits.h"
#include "protocol/file_walk.h"

namespace space::guest {

inline protocol::FileType type_of(mode_t mode) {
  if (S_ISREG(mode)) return protocol::FileType::file;
  if (S_ISDIR(mode)) return protocol::FileType::directory;
  return S_ISLNK(mode) ? protocol::FileType::symlink : protocol::FileType::other;
}

inline Status require_regular(const fs::path& path, const struct stat& status) {
  if (S_ISREG(status.st_mode)) return {};
  return fail(Code::invalid, path, S_ISDIR(status.st_mode) ? " is a directory" : " is not a regular file");
}

// FNV-1a over whole numbers: every agent, of whatever release, must give the same stamp.
struct Stamp {
  explicit Stamp(const struct stat& status) { mix(status.st_mode, status.st_uid, status.st_gid); }

  void mix(auto... numbers) { ((value = (value ^ static_cast<uint64_t>(numbers)) * 0x100000001b3), ...); }

  uint64_t value = 0xcbf29ce484222325;
};

// A folder's times only repeat what its entries say. No program can set a file's change time back.
inline uint64_t stamp_on_ext4(const struct stat& status) {
  Stamp stamp(status);
  if (!S_ISDIR(status.st_mode))
    stamp.mix(status.st_ino, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  return stamp.value;
}

// Gathers entries into frames.
class Listing {
 public:
  explicit Listing(std::function<Status(std::string_view)> sink) : sink_(std::move(sink)) {}

  Status add(std::string_view path, mode_t mode, uint64_t stamp) {
    if (std::ranges::find(kAgentsOwn, path) != kAgentsOwn.end()) return {};
    return add_entry(static_cast<char>(type_of(mode)), stamp, path);
  }

  Status add_unlisted(std::string_view folder, uint64_t stamp) {
    return add_entry(protocol::kUnlistedType, stamp, concat(folder, '/'));
  }

  Status flush() { return batch_.empty() ? Status() : sink_(std::exchange(batch_, {})); }

 private:
  Status add_entry(char type, uint64_t stamp, std::string_view path) {
    batch_ += type;
    batch_.append(reinterpret_cast<const char*>(&stamp), sizeof stamp);
    batch_ += path;
    batch_ += '\0';
    return batch_.size() >= 64 * kKiB ? flush() : Status();
  }

  // Each greeting may rewrite these, so they would differ between any two machines.
  static constexpr std::array<std::string_view, 6> kAgentsOwn = {
      "/etc/hostname",
      "/etc/hosts",
      "/etc/resolv.conf",
      "/etc/ld.so.preload",
      "/etc/ssl/certs/ca-certificates.crt",
      "/usr/local/share/ca-certificates/spaceport.crt"};

  std::function<Status(std::string_view)> sink_;
  std::string batch_;
};

}  // namespace space::guest
