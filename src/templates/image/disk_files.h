// Finds and reads the files of an ext4 disk as its guest's agent would, with the same errors. What is wrong
// with the disk itself fails with corrupt. Only for a jailed process: see disk_reader.h.
#pragma once

#include <sys/stat.h>

#include <functional>
#include <memory>

#include "guest/accounts.h"

namespace space::templates {

class ReplayedDisk;

class DiskFiles {
 public:
  using Sink = std::function<Status(std::string_view)>;

  // The descriptor must outlive it.
  static Result<DiskFiles> open(int descriptor);
  DiskFiles(DiskFiles&&) noexcept;
  ~DiskFiles();

  Result<guest::Account> find_account(std::string_view who) const;
  bool is_link(const fs::path& path) const;
  // Links lead nowhere but within the disk.
  Result<struct stat> open_regular(const fs::path& path, const guest::Account& reader) const;
  Status copy_out(const struct stat& file, uint64_t offset, uint64_t length, const Sink& sink) const;
  // Gives the entries of protocol::WalkFiles.
  Status walk(const std::string& root, const Sink& sink) const;

 private:
  enum class LastLink : uint8_t { follow, keep };

  explicit DiskFiles(std::unique_ptr<ReplayedDisk> disk);

  Result<struct stat> status_of(ino_t inode) const;
  Result<struct stat> look_up(const fs::path& path, const guest::Account& reader, LastLink last) const;
  Result<std::string> access_list_of(ino_t inode) const;
  Result<bool> permits(const struct stat& file, const guest::Account& reader, mode_t right) const;
  Result<std::string> read_table(const fs::path& path) const;

  std::unique_ptr<ReplayedDisk> disk_;
};

}  // namespace space::templates
