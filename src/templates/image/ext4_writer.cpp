#include "templates/image/ext4_writer.h"

#include <sys/sysmacros.h>

#include <array>
#include <cstring>
#include <deque>

#include "base/limits.h"
#include "templates/image/ext4_library.h"

namespace space::templates {
namespace {

constexpr int kLinksFollowed = 40;
constexpr size_t kDirentHeaderBytes = 8;
// By the type's number in a folder's entry.
constexpr std::array<mode_t, 8> kEntryTypes{0,       S_IFREG, S_IFDIR,  S_IFCHR,
                                            S_IFBLK, S_IFIFO, S_IFSOCK, S_IFLNK};

Status edit_inode(ext2_filsys system, ext2_ino_t number, const std::function<Status(ext2_inode&)>& edit) {
  ext2_inode inode{};
  TRY(check_ext2(ext2fs_read_inode(system, number, &inode)));
  TRY(edit(inode));
  return check_ext2(ext2fs_write_inode(system, number, &inode));
}

// As Linux's new_encode_dev: the major number lies between the two parts of the minor.
uint32_t stored_device(dev_t device) {
  const uint32_t low = minor(device);
  return (low & 0xffU) | (major(device) << 8U) | ((low & ~0xffU) << 12U);
}

// A folder's blocks. An entry never crosses the end of a block, and the last of each block reaches to it.
class FolderBytes {
 public:
  // It leaves `tail_bytes` of each block for a checksum.
  explicit FolderBytes(size_t tail_bytes) : tail_bytes_(tail_bytes) {}

  void add(std::string_view name, const Ext4Writer::Entry& entry) {
    const size_t size = (kDirentHeaderBytes + name.size() + 3) / 4 * 4;
    if ((bytes_.size() % kExt4BlockBytes) + size + tail_bytes_ > kExt4BlockBytes) end_block();
    ext2_dir_entry_2 made{
        .inode = entry.inode,
        .rec_len = static_cast<uint16_t>(size),
        .name_len = static_cast<uint8_t>(name.size()),
        .file_type = static_cast<uint8_t>(std::ranges::find(kEntryTypes, entry.type) - kEntryTypes.begin())};
    name.copy(made.name, sizeof made.name);
    last_ = bytes_.size();
    bytes_.append(reinterpret_cast<const char*>(&made), std::min(size, sizeof made));
    bytes_.resize(last_ + size);
  }

  std::string& end_block() {
    bytes_.resize((bytes_.size() + kExt4BlockBytes - 1) / kExt4BlockBytes * kExt4BlockBytes);
    const auto length = static_cast<uint16_t>(bytes_.size() - last_ - tail_bytes_);
    std::memcpy(&bytes_[last_ + offsetof(ext2_dir_entry_2, rec_len)], &length, sizeof length);
    return bytes_;
  }

 private:
  size_t tail_bytes_;
  std::string bytes_;
  size_t last_ = 0;
};

}  // namespace

Result<std::unique_ptr<Ext4Writer>> Ext4Writer::open(int descriptor) {
  std::unique_ptr<Ext4Writer> writer(new Ext4Writer());
  writer->system_ = TRY(open_ext2(descriptor, EXT2_FLAG_RW)).release();
  // The same layers then give the same bytes, which the store keeps once.
  writer->system_->now = writer->system_->super->s_mkfs_time;
  TRY(check_ext2(ext2fs_read_bitmaps(writer->system_)));
  return writer;
}

Ext4Writer::~Ext4Writer() {
  if (system_ != nullptr) ext2fs_free(system_);
}

Result<Ext4Writer::Folder*> Ext4Writer::load(Inode inode) {
  const auto [place, is_new] = folders_.try_emplace(inode);
  if (!is_new) return &place->second;
  Folder& folder = place->second;
  TRY(for_each_ext2_entry(system_, inode, [&](const std::string& name, const ext2_dir_entry& entry) {
    if (name == "..") {
      folder.parent = entry.inode;
    } else if (name != ".") {
      folder.entries[name] = {entry.inode, kEntryTypes.at(ext2fs_dirent_file_type(&entry))};
    }
  }));
  return &place->second;
}

Result<std::optional<Ext4Writer::Entry>> Ext4Writer::find(Inode folder, const std::string& name) {
  const Folder& loaded = *TRY(load(folder));
  const auto found = loaded.entries.find(name);
  return found == loaded.entries.end() ? std::nullopt : std::optional(found->second);
}

Result<Ext4Writer::Inode> Ext4Writer::make_folders(std::string_view path) {
  std::deque<std::string> ahead;
  const auto put_first = [&](std::string_view more) {
    const std::vector<std::string_view> parts = split(more, '/');
    for (auto part = parts.rbegin(); part != parts.rend(); ++part) ahead.emplace_front(*part);
  };
  put_first(path);
  Inode at = kRoot;
  for (int links = 0; !ahead.empty();) {
    const std::string name = std::move(ahead.front());
    ahead.pop_front();
    if (name.empty() || name == ".") continue;
    if (name == "..") {
      at = TRY(load(at))->parent;
      continue;
    }
    if (!TRY(find(at, name))) TRY(add(at, name, {}, {}));
    const Entry entry = TRY(load(at))->entries.at(name);
    if (entry.type == S_IFDIR) {
      at = entry.inode;
      continue;
    }
    if (entry.type != S_IFLNK) return fail(Code::invalid, name, " is not a folder");
    if (++links > kLinksFollowed) return fail(Code::invalid, "its links form a loop");
    const std::string target = TRY(read_ext2_link(system_, entry.inode));
    if (target.starts_with('/')) at = kRoot;
    put_first(target);
  }
  return at;
}

Status Ext4Writer::enter(Inode folder, const std::string& name, const Entry& entry) {
  if (name.size() > EXT2_NAME_LEN)
    return fail(Code::invalid, "a name is limited to ", EXT2_NAME_LEN, " bytes");
  TRY(remove(folder, name));
  Folder& loaded = *TRY(load(folder));
  loaded.entries[name] = entry;
  loaded.changed = true;
  return {};
}

Result<Ext4Writer::Inode> Ext4Writer::make(Inode folder, const Attributes& attributes) {
  const mode_t mode = attributes.mode;
  Inode number = 0;
  TRY(check_ext2(ext2fs_new_inode(system_, folder, static_cast<int>(mode), nullptr, &number)));
  if (S_ISLNK(mode)) {
    if (attributes.link_target.empty()) return fail(Code::invalid, "the link has no target");
    TRY(check_ext2(ext2fs_symlink(system_, folder, number, nullptr, attributes.link_target.c_str())));
    return number;
  }
  ext2_inode inode{};
  inode.i_mode = static_cast<uint16_t>(mode);
  inode.i_links_count = 1;
  if (S_ISREG(mode) || S_ISDIR(mode)) {
    // Opening the extents of an empty inode is what gives it some.
    ext2_extent_handle_t extents = nullptr;
    TRY(check_ext2(ext2fs_extent_open2(system_, number, &inode, &extents)));
    ext2fs_extent_free(extents);
  }
  if (S_ISREG(mode))
    TRY(check_ext2(ext2fs_inode_size_set(system_, &inode, static_cast<ext2_off64_t>(attributes.size))));
  if (S_ISCHR(mode) || S_ISBLK(mode)) inode.i_block[1] = stored_device(attributes.device);
  TRY(check_ext2(ext2fs_write_new_inode(system_, number, &inode)));
  ext2fs_inode_alloc_stats2(system_, number, 1, S_ISDIR(mode) ? 1 : 0);
  if (S_ISDIR(mode)) folders_[number] = {.parent = folder, .changed = true};
  return number;
}

Status Ext4Writer::write_contents(Inode inode, const Source& contents) {
  static constexpr std::array<char, 64 * kKiB> kNothing{};
  const Ext2File file = TRY(open_inode(system_, inode, EXT2_FILE_WRITE));
  std::array<char, kNothing.size()> piece;
  for (size_t size = 0; (size = TRY(contents(piece))) > 0;) {
    const bool is_hole = std::memcmp(piece.data(), kNothing.data(), size) == 0;
    TRY(check_ext2(is_hole ? ext2fs_file_llseek(file.get(), size, EXT2_SEEK_CUR, nullptr)
                           : ext2fs_file_write(file.get(), piece.data(), size, nullptr)));
  }
  return check_ext2(ext2fs_file_flush(file.get()));
}

Status Ext4Writer::set_attributes(Inode inode, const Attributes& attributes) {
  TRY(edit_inode(system_, inode, [&](ext2_inode& stored) -> Status {
    stored.i_mode = static_cast<uint16_t>(S_ISLNK(attributes.mode) ? S_IFLNK | 0777 : attributes.mode);
    stored.i_uid = static_cast<uint16_t>(attributes.uid);
    stored.i_gid = static_cast<uint16_t>(attributes.gid);
    ext2fs_set_i_uid_high(stored, static_cast<uint16_t>(attributes.uid >> 16U));
    ext2fs_set_i_gid_high(stored, static_cast<uint16_t>(attributes.gid >> 16U));
    stored.i_atime = stored.i_ctime = stored.i_mtime =
        static_cast<uint32_t>(std::clamp<int64_t>(attributes.modified_at, 0, INT32_MAX));
    return {};
  }));
  if (attributes.extended.empty()) return {};
  ext2_xattr_handle* handle = nullptr;
  TRY(check_ext2(ext2fs_xattrs_open(system_, inode, &handle)));
  errcode_t code = ext2fs_xattrs_read(handle);
  for (const auto& [name, value] : attributes.extended) {
    if (code == 0) code = ext2fs_xattr_set(handle, name.c_str(), value.data(), value.size());
  }
  ext2fs_xattrs_close(&handle);
  return check_ext2(code);
}

Status Ext4Writer::add(Inode folder, const std::string& name, const Attributes& attributes,
                       const Source& contents) {
  const mode_t type = attributes.mode & S_IFMT;
  if (type == 0 || std::ranges::count(kEntryTypes, type) == 0)
    return fail(Code::invalid, "it is of an unknown type");
  const std::optional<Entry> old = TRY(find(folder, name));
  if (old && old->type == S_IFDIR && type == S_IFDIR) return set_attributes(old->inode, attributes);
  const Inode inode = TRY(make(folder, attributes));
  TRY(enter(folder, name, {inode, type}));
  if (type == S_IFREG) TRY(write_contents(inode, contents));
  return set_attributes(inode, attributes);
}

Status Ext4Writer::link(Inode folder, const std::string& name, const Entry& original) {
  if (original.type == S_IFDIR) return fail(Code::invalid, "a folder cannot have a second name");
  TRY(edit_inode(system_, original.inode, [](ext2_inode& inode) -> Status {
    if (inode.i_links_count >= EXT2_LINK_MAX) return fail(Code::invalid, "the file has too many names");
    ++inode.i_links_count;
    return {};
  }));
  return enter(folder, name, original);
}

Status Ext4Writer::release(const Entry& entry) {
  ext2_inode inode{};
  TRY(check_ext2(ext2fs_read_inode(system_, entry.inode, &inode)));
  if (entry.type != S_IFDIR && --inode.i_links_count > 0)
    return check_ext2(ext2fs_write_inode(system_, entry.inode, &inode));
  if (ext2fs_inode_has_valid_blocks2(system_, &inode) != 0)
    TRY(check_ext2(ext2fs_punch(system_, entry.inode, &inode, nullptr, 0, ~0ULL)));
  TRY(check_ext2(ext2fs_free_ext_attr(system_, entry.inode, nullptr)));
  std::vector<ext2_inode> blank(EXT2_INODE_SIZE(system_->super) / sizeof(ext2_inode));
  TRY(check_ext2(
      ext2fs_write_inode_full(system_, entry.inode, blank.data(), EXT2_INODE_SIZE(system_->super))));
  ext2fs_inode_alloc_stats2(system_, entry.inode, -1, entry.type == S_IFDIR ? 1 : 0);
  return {};
}

Status Ext4Writer::remove(Inode folder, const std::string& name) {
  Folder& parent = *TRY(load(folder));
  const auto taken = parent.entries.extract(name);
  if (!taken) return {};
  parent.changed = true;
  for (std::vector<Entry> doomed{taken.mapped()}; !doomed.empty();) {
    const Entry entry = doomed.back();
    doomed.pop_back();
    if (entry.type == S_IFDIR) {
      const Folder& inner = *TRY(load(entry.inode));
      for (const auto& [inner_name, inner_entry] : inner.entries) doomed.push_back(inner_entry);
      folders_.erase(entry.inode);
    }
    TRY(release(entry));
  }
  return {};
}

Status Ext4Writer::remove_contents(Inode folder) {
  const Folder& loaded = *TRY(load(folder));
  while (!loaded.entries.empty()) TRY(remove(folder, std::string(loaded.entries.begin()->first)));
  return {};
}

Ext4Writer::Room Ext4Writer::room() const {
  return {.bytes = ext2fs_blocks_count(system_->super) * kExt4BlockBytes,
          .free_blocks = ext2fs_free_blocks_count(system_->super),
          .free_inodes = system_->super->s_free_inodes_count};
}

Status Ext4Writer::write_folder(Inode inode, const Folder& folder) {
  const bool has_checksums = ext2fs_has_feature_metadata_csum(system_->super) != 0;
  FolderBytes listing(has_checksums ? sizeof(ext2_dir_entry_tail) : 0);
  listing.add(".", {inode, S_IFDIR});
  listing.add("..", {folder.parent, S_IFDIR});
  size_t links = 2;
  for (const auto& [name, entry] : folder.entries) {
    listing.add(name, entry);
    if (entry.type == S_IFDIR) ++links;
  }
  std::string& bytes = listing.end_block();
  TRY(check_ext2(ext2fs_punch(system_, inode, nullptr, nullptr, bytes.size() / kExt4BlockBytes, ~0ULL)));
  TRY(edit_inode(system_, inode, [&](ext2_inode& stored) -> Status {
    stored.i_size = static_cast<uint32_t>(bytes.size());
    stored.i_flags &= ~EXT2_INDEX_FL;
    stored.i_links_count = static_cast<uint16_t>(links > EXT2_LINK_MAX ? 1 : links);
    return {};
  }));
  for (size_t at = 0; at < bytes.size(); at += kExt4BlockBytes) {
    blk64_t place = 0;
    TRY(check_ext2(
        ext2fs_bmap2(system_, inode, nullptr, nullptr, BMAP_ALLOC, at / kExt4BlockBytes, nullptr, &place)));
    if (has_checksums) ext2fs_initialize_dirent_tail(system_, EXT2_DIRENT_TAIL(&bytes[at], kExt4BlockBytes));
    TRY(check_ext2(ext2fs_write_dir_block4(system_, place, &bytes[at], 0, inode)));
  }
  return {};
}

Status Ext4Writer::finish() {
  for (const auto& [inode, folder] : folders_) {
    if (folder.changed) TRY(write_folder(inode, folder));
  }
  return check_ext2(ext2fs_close_free(&system_));
}

}  // namespace space::templates
