#include "templates/image/disk_files.h"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include <cstring>
#include <unordered_set>

#include "base/limits.h"
#include "guest/listing.h"
#include "templates/image/replayed_disk.h"

namespace space::templates {
namespace {

constexpr int kLinksInOnePath = 40;

bool is_in_group(const guest::Account& reader, gid_t group) {
  return std::ranges::count(reader.groups, group) > 0;
}

// As acl(5) says, for one who is not the owner. The mode's group bits are the mask, and the entries are
// sorted.
bool list_permits(std::string_view list, const struct stat& file, const guest::Account& reader,
                  mode_t right) {
  const bool is_unmasked = ((file.st_mode >> 3U) & right) != 0;
  bool has_group = false;
  posix_acl_xattr_entry entry{};
  for (size_t at = sizeof(posix_acl_xattr_header); at + sizeof entry <= list.size(); at += sizeof entry) {
    std::memcpy(&entry, &list[at], sizeof entry);
    const bool grants = is_unmasked && (entry.e_perm & right) != 0;
    if (entry.e_tag == ACL_USER && entry.e_id == reader.uid) return grants;
    if (entry.e_tag != ACL_GROUP && entry.e_tag != ACL_GROUP_OBJ) continue;
    if (!is_in_group(reader, entry.e_tag == ACL_GROUP ? entry.e_id : file.st_gid)) continue;
    if (grants) return true;
    has_group = true;
  }
  return !has_group && (file.st_mode & right) != 0;
}

// The last comes first.
void push_names(std::vector<std::string>& names, std::string_view path) {
  if (path.ends_with('/')) names.emplace_back(".");
  const std::vector<std::string_view> parts = split(path, '/');
  for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
    if (!part->empty()) names.emplace_back(*part);
  }
}

template <typename Value>
Result<Value> as_disks_fault(Result<Value> result) {
  if (!result) return fail(Code::corrupt, "the disk cannot be read: ", result.error().message);
  return result;
}

template <typename Value>
bool is_disks_fault(const Result<Value>& result) {
  return !result && result.error().code == Code::corrupt;
}

}  // namespace

DiskFiles::DiskFiles(std::unique_ptr<ReplayedDisk> disk) : disk_(std::move(disk)) {}
DiskFiles::DiskFiles(DiskFiles&&) noexcept = default;
DiskFiles::~DiskFiles() = default;

Result<DiskFiles> DiskFiles::open(int descriptor) {
  return DiskFiles(TRY(ReplayedDisk::open(descriptor)));
}

Result<struct stat> DiskFiles::status_of(ino_t inode) const {
  ext2_inode_large found{};
  TRY(check_guests_disk(ext2fs_read_inode_full(disk_->system(), inode, EXT2_INODE(&found), sizeof found)));
  struct stat status{};
  status.st_ino = inode;
  status.st_mode = found.i_mode;
  status.st_uid = inode_uid(found);
  status.st_gid = inode_gid(found);
  status.st_size = static_cast<off_t>(EXT2_I_SIZE(&found) & INT64_MAX);
  status.st_ctim = ext2_time(found.i_ctime, found.i_extra_isize >= 8 ? found.i_ctime_extra : 0);
  return status;
}

// Empty if it has none.
Result<std::string> DiskFiles::access_list_of(ino_t inode) const {
  ext2_xattr_handle* handle = nullptr;
  if (ext2fs_has_feature_xattr(disk_->system()->super) == 0) return "";
  TRY(check_guests_disk(ext2fs_xattrs_open(disk_->system(), inode, &handle)));
  void* value = nullptr;
  size_t size = 0;
  errcode_t code = ext2fs_xattrs_read(handle);
  if (code == 0) code = ext2fs_xattr_get(handle, "system.posix_acl_access", &value, &size);
  std::string list = code == 0 ? std::string(static_cast<const char*>(value), size) : "";
  ext2fs_free_mem(static_cast<void*>(&value));
  ext2fs_xattrs_close(&handle);
  if (code != EXT2_ET_EA_KEY_NOT_FOUND) TRY(check_guests_disk(code));
  return list;
}

Result<bool> DiskFiles::permits(const struct stat& file, const guest::Account& reader, mode_t right) const {
  if (reader.uid == 0) return true;
  if (reader.uid == file.st_uid) return ((file.st_mode >> 6U) & right) != 0;
  const std::string list = (file.st_mode & S_IRWXG) != 0 ? TRY(access_list_of(file.st_ino)) : "";
  if (!list.empty()) return list_permits(list, file, reader, right);
  return ((file.st_mode >> (is_in_group(reader, file.st_gid) ? 3U : 0U)) & right) != 0;
}

// ext2fs_namei knows no rights, and follows fewer links than Linux.
Result<struct stat> DiskFiles::look_up(const fs::path& path, const guest::Account& reader,
                                       LastLink last) const {
  const auto refusal = [&](int number) { return os_failure(number, concat("open ", path)); };
  if (path.native().size() >= PATH_MAX) return refusal(ENAMETOOLONG);
  const struct stat root = TRY(status_of(EXT2_ROOT_INO));
  struct stat here = root;
  std::vector<std::string> names;
  push_names(names, path.native());
  for (int links = 0; !names.empty();) {
    const std::string name = std::move(names.back());
    names.pop_back();
    if (!S_ISDIR(here.st_mode)) return refusal(ENOTDIR);
    if (!TRY(permits(here, reader, S_IXOTH))) return refusal(EACCES);
    if (name.size() > EXT2_NAME_LEN) return refusal(ENAMETOOLONG);
    ext2_ino_t inode = 0;
    const errcode_t code = ext2fs_lookup(disk_->system(), here.st_ino, name.c_str(),
                                         static_cast<int>(name.size()), nullptr, &inode);
    if (code == EXT2_ET_FILE_NOT_FOUND) return refusal(ENOENT);
    TRY(check_guests_disk(code));
    const struct stat found = TRY(status_of(inode));
    if (!S_ISLNK(found.st_mode) || (names.empty() && last == LastLink::keep)) {
      here = found;
      continue;
    }
    if (++links > kLinksInOnePath) return refusal(ELOOP);
    const std::string target = TRY(as_disks_fault(read_ext2_link(disk_->system(), inode)));
    if (target.starts_with('/')) here = root;
    push_names(names, target);
  }
  return here;
}

bool DiskFiles::is_link(const fs::path& path) const {
  const Result<struct stat> found = look_up(path, {}, LastLink::keep);
  return found && S_ISLNK(found->st_mode);
}

Result<struct stat> DiskFiles::open_regular(const fs::path& path, const guest::Account& reader) const {
  const struct stat file = TRY(look_up(path, reader, LastLink::follow));
  TRY(guest::require_regular(path, file));
  if (!TRY(permits(file, reader, S_IROTH))) return os_failure(EACCES, concat("open ", path));
  return file;
}

Status DiskFiles::copy_out(const struct stat& file, uint64_t offset, uint64_t length,
                           const Sink& sink) const {
  const Ext2File opened = TRY(as_disks_fault(open_inode(disk_->system(), file.st_ino, 0)));
  const auto size = static_cast<uint64_t>(file.st_size);
  TRY(check_guests_disk(ext2fs_file_llseek(opened.get(), offset, EXT2_SEEK_SET, nullptr)));
  std::string buffer(128 * kKiB, '\0');
  for (uint64_t left = std::min(length, size - std::min(size, offset)); left > 0;) {
    unsigned got = 0;
    TRY(check_guests_disk(
        ext2fs_file_read(opened.get(), buffer.data(), std::min(left, buffer.size()), &got)));
    if (got == 0 || got > left) return check_guests_disk(EXT2_ET_SHORT_READ);
    TRY(sink(std::string_view(buffer).substr(0, got)));
    left -= got;
  }
  return {};
}

// A missing one has no entries.
Result<std::string> DiskFiles::read_table(const fs::path& path) const {
  const Result<struct stat> file = open_regular(path, {});
  if (is_disks_fault(file)) return Failure(file.error());
  std::string text;
  if (!file) return text;
  TRY(copy_out(*file, 0, guest::kAccountTableBytes, [&](std::string_view piece) {
    text += piece;
    return Status();
  }));
  return text;
}

Result<guest::Account> DiskFiles::find_account(std::string_view who) const {
  const std::string users = TRY(read_table("/etc/passwd"));
  return guest::Account::find_in(who, users, TRY(read_table("/etc/group")));
}

Status DiskFiles::walk(const std::string& root, const Sink& sink) const {
  Result<struct stat> top = look_up(root, {}, LastLink::follow);
  if (!top && !is_disks_fault(top)) top = look_up(root, {}, LastLink::keep);
  if (!top) return is_disks_fault(top) ? Failure(top.error()) : Status();

  struct Folder {
    std::string path;                                        // With a final '/'.
    std::vector<std::pair<std::string, ext2_ino_t>> unseen;  // The last comes first.
  };
  std::vector<Folder> open;
  std::unordered_set<ino_t> entered;
  guest::Listing listing(sink);
  const auto visit = [&](const std::string& path, ino_t inode) -> Status {
    // No guest can name it.
    if (path.size() >= PATH_MAX) return {};
    const struct stat status = TRY(status_of(inode));
    TRY(listing.add(path, status.st_mode, guest::stamp_on_ext4(status)));
    if (!S_ISDIR(status.st_mode)) return {};
    if (!entered.insert(inode).second) return check_guests_disk(EXT2_ET_DIR_CORRUPTED);
    Folder& folder = open.emplace_back(Folder{.path = path.ends_with('/') ? path : path + '/'});
    const auto note = [&](const std::string& name, const ext2_dir_entry& entry) {
      if (name == "." || name == "..") return;
      folder.unseen.emplace_back(name, entry.inode);
      if (ext2fs_dirent_file_type(&entry) == EXT2_FT_DIR) disk_->expect_folder(entry.inode);
    };
    TRY(as_disks_fault(for_each_ext2_entry(disk_->system(), inode, note)));
    std::ranges::sort(folder.unseen, std::greater());
    return {};
  };
  TRY(visit(root, top->st_ino));
  while (!open.empty()) {
    Folder& folder = open.back();
    if (folder.unseen.empty()) {
      open.pop_back();
      continue;
    }
    const auto [name, inode] = std::move(folder.unseen.back());
    folder.unseen.pop_back();
    if (name.contains('/') || name.contains('\0')) return check_guests_disk(EXT2_ET_DIR_CORRUPTED);
    TRY(visit(folder.path + name, inode));
  }
  return listing.flush();
}

}  // namespace space::templates
