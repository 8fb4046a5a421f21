// Edits an ext4 image whose journal needs no recovery. It needs no privilege, and no path can lead out of it.
#pragma once

#include <sys/stat.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>

#include "base/result.h"

struct struct_ext2_filsys;

namespace space::templates {

inline constexpr uint64_t kExt4BlockBytes = 4096;

class Ext4Writer {
 public:
  using Inode = uint32_t;
  static constexpr Inode kRoot = 2;

  struct Entry {
    Inode inode = 0;
    mode_t type = 0;  // S_IFREG and the like.
  };
  struct Attributes {
    mode_t mode = S_IFDIR | 0755;  // With the type.
    uint32_t uid = 0;
    uint32_t gid = 0;
    int64_t modified_at = 0;
    dev_t device = 0;
    uint64_t size = 0;
    std::string link_target;
    std::map<std::string, std::string> extended;
  };
  struct Room {
    uint64_t bytes = 0;
    uint64_t free_blocks = 0;
    uint64_t free_inodes = 0;
  };
  // Fills the buffer, unless the file ends first.
  using Source = std::function<Result<size_t>(std::span<char>)>;

  static Result<std::unique_ptr<Ext4Writer>> open(int descriptor);
  ~Ext4Writer();

  Result<std::optional<Entry>> find(Inode folder, const std::string& name);
  // Follows links as if the image were the root, and makes what is missing.
  Result<Inode> make_folders(std::string_view path);

  // These two replace what has that name, except that a folder keeps what it holds.
  Status add(Inode folder, const std::string& name, const Attributes& attributes, const Source& contents);
  Status link(Inode folder, const std::string& name, const Entry& original);
  Status set_attributes(Inode inode, const Attributes& attributes);
  // With all that is below it. A missing name succeeds.
  Status remove(Inode folder, const std::string& name);
  Status remove_contents(Inode folder);

  Room room() const;
  // Until this succeeds, the image is broken.
  Status finish();

 private:
  // Held in memory and written once, as the library reads a whole folder to add each name.
  struct Folder {
    Inode parent = kRoot;
    std::map<std::string, Entry> entries;
    bool changed = false;
  };

  Ext4Writer() = default;
  Result<Folder*> load(Inode inode);
  Status enter(Inode folder, const std::string& name, const Entry& entry);
  Result<Inode> make(Inode folder, const Attributes& attributes);
  Status write_contents(Inode inode, const Source& contents);
  Status release(const Entry& entry);
  Status write_folder(Inode inode, const Folder& folder);

  struct_ext2_filsys* system_ = nullptr;
  std::map<Inode, Folder> folders_;
};

}  // namespace space::templates
