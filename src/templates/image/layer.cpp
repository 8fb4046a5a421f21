#include "templates/image/layer.h"

#include <unordered_set>

#include "base/archive.h"
#include "base/files.h"
#include "base/json.h"
#include "launcher/confine.h"
#include "launcher/syscall_filter.h"
#include "templates/image/deleted_data.h"
#include "templates/image/erofs.h"
#include "templates/image/ext4_writer.h"
#include "templates/limits.h"

namespace space::templates {
namespace {

constexpr std::string_view kWhiteout = ".wh.";
constexpr std::string_view kOpaqueWhiteout = ".wh..wh..opq";
constexpr uint64_t kUnpackerDescriptors = 16;
// What a block group has left for files.
constexpr uint64_t kGroupBlocks = 32200;
constexpr uint64_t kGroupInodes = 8192;
// The agent writes a few files, even on a disk of the least size.
constexpr uint64_t kSpareBlocks = 4096;
constexpr uint64_t kSpareInodes = 1024;
// A link's target of this length or more takes a block.
constexpr size_t kTargetBytesInInode = 60;
// Beyond any disk, and yet safe to add up.
constexpr la_int64_t kAbsurdFileBytes = la_int64_t{1} << 50;

// A member's name, as if the image were the root: ".." stops there.
struct MemberPath {
  static Result<MemberPath> parse(const char* text) {
    const std::string_view whole = text != nullptr ? text : "";
    if (whole.size() > limits::kPathBytes)
      return fail(Code::invalid, "a path is limited to ", limits::kPathBytes, " bytes");
    MemberPath path;
    for (const std::string_view part : split(whole, '/')) {
      if (part == ".." && !path.folders.empty()) path.folders.pop_back();
      if (!part.empty() && part != "." && part != "..") path.folders.emplace_back(part);
    }
    if (path.folders.empty()) return path;
    path.name = std::move(path.folders.back());
    path.folders.pop_back();
    return path;
  }

  std::string folder() const { return join(folders, "/"); }

  std::vector<std::string> folders;
  std::string name;  // Empty for the root.
};

class LayerReader {
 public:
  using Visit = std::function<Status(const MemberPath&, archive_entry*)>;

  Status for_each(int layer, const Visit& visit) {
    TRY(check(::lseek(layer, 0, SEEK_SET), "read the layer"));
    TRY(tar_.open(layer));
    while (archive_entry* entry = TRY(tar_.next())) {
      const MemberPath path = TRY(MemberPath::parse(archive_entry_pathname(entry)));
      if (Status done = visit(path, entry); !done) return context(done, path.folder(), '/', path.name);
    }
    return {};
  }

  Result<size_t> read(std::span<char> buffer) { return tar_.read(buffer); }

 private:
  ArchiveReader tar_{{archive_read_support_filter_gzip, archive_read_support_filter_zstd,
                      archive_read_support_format_tar, archive_read_support_format_empty},
                     {Code::invalid, "it is not a sound tar archive"}};
};

// What a layer will take of a disk, at the most.
class LayerSize {
 public:
  void add(const MemberPath& path, archive_entry* entry) {
    const bool is_folder = archive_entry_filetype(entry) == AE_IFDIR;
    if (!is_folder) {
      const auto size =
          static_cast<uint64_t>(std::clamp<la_int64_t>(archive_entry_size(entry), 0, kAbsurdFileBytes));
      const char* target = archive_entry_symlink(entry);
      const bool has_long_target =
          target != nullptr && std::string_view(target).size() >= kTargetBytesInInode;
      count(path.name, ((size + kExt4BlockBytes - 1) / kExt4BlockBytes) + (has_long_target ? 1 : 0));
    }
    if (archive_entry_xattr_count(entry) > 0) bytes_ += kExt4BlockBytes;
    // An archive need not list its folders.
    fs::path folder = is_folder ? fs::path(path.folder()) / path.name : fs::path(path.folder());
    for (; !folder.empty() && folders_.insert(fs::hash_value(folder)).second; folder = folder.parent_path())
      count(folder.filename(), 1);
  }

  uint64_t entries() const { return entries_; }

  uint64_t disk_bytes(const Ext4Writer::Room& room) const {
    const auto groups = [](uint64_t needed, uint64_t free, uint64_t each) {
      return needed <= free ? 0 : (needed - free + each - 1) / each;
    };
    const uint64_t blocks = bytes_ / kExt4BlockBytes;
    return room.bytes +
           (kDiskGrowthBytes *
            std::max(groups(blocks + (blocks / 100) + kSpareBlocks, room.free_blocks, kGroupBlocks),
                     groups(entries_ + kSpareInodes, room.free_inodes, kGroupInodes)));
  }

 private:
  void count(const std::string& name, uint64_t blocks) {
    ++entries_;
    // With about twice its entry in a folder, whose blocks are not filled to the end.
    bytes_ += (blocks * kExt4BlockBytes) + (2 * name.size()) + 16;
  }

  uint64_t entries_ = 0;
  uint64_t bytes_ = 0;
  std::unordered_set<size_t> folders_;
};

std::map<std::string, std::string> extended_attributes(archive_entry* entry) {
  std::map<std::string, std::string> attributes;
  const char* name = nullptr;
  const void* value = nullptr;
  size_t size = 0;
  archive_entry_xattr_reset(entry);
  while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK)
    attributes[name] = std::string(static_cast<const char*>(value), size);
  return attributes;
}

// Says what each member of a layer removes.
class Whiteouts {
 public:
  explicit Whiteouts(LayerKind kind) : kind_(kind) {}

  // The member stands for no file.
  bool is_marker(const MemberPath& path, archive_entry* entry) {
    if (kind_ == LayerKind::oci) return path.name.starts_with(kWhiteout);
    if (const char* original = archive_entry_hardlink(entry)) return markers_.contains(original);
    if (archive_entry_filetype(entry) != AE_IFCHR || archive_entry_rdev(entry) != 0) return false;
    markers_.insert(archive_entry_pathname(entry));
    return true;
  }

  // An empty name stands for all that the folder holds.
  std::optional<MemberPath> removed_by(MemberPath path, archive_entry* entry) {
    if (is_marker(path, entry)) {
      if (kind_ == LayerKind::overlay) return path;
      if (path.name == kWhiteout) return std::nullopt;
      path.name = path.name == kOpaqueWhiteout ? "" : path.name.substr(kWhiteout.size());
      return path;
    }
    if (kind_ == LayerKind::oci || archive_entry_filetype(entry) != AE_IFDIR || path.name.empty() ||
        !extended_attributes(entry).contains("trusted.overlay.opaque"))
      return std::nullopt;
    path.folders.push_back(std::exchange(path.name, ""));
    return path;
  }

 private:
  LayerKind kind_;
  std::unordered_set<std::string> markers_;
};

// It follows no link: a layer that turns a link into a folder must not empty the link's target.
Status apply_whiteout(Ext4Writer& disk, const MemberPath& path) {
  Ext4Writer::Inode folder = Ext4Writer::kRoot;
  for (const std::string& name : path.folders) {
    const std::optional<Ext4Writer::Entry> entry = TRY(disk.find(folder, name));
    if (!entry || entry->type != S_IFDIR) return {};
    folder = entry->inode;
  }
  return path.name.empty() ? disk.remove_contents(folder) : disk.remove(folder, path.name);
}

Ext4Writer::Attributes attributes_of(archive_entry* entry) {
  const char* target = archive_entry_symlink(entry);
  Ext4Writer::Attributes attributes{.mode = archive_entry_mode(entry),
                                    .uid = static_cast<uint32_t>(archive_entry_uid(entry)),
                                    .gid = static_cast<uint32_t>(archive_entry_gid(entry)),
                                    .modified_at = archive_entry_mtime(entry),
                                    .device = archive_entry_rdev(entry),
                                    .size = static_cast<uint64_t>(archive_entry_size(entry)),
                                    .link_target = target != nullptr ? target : "",
                                    .extended = extended_attributes(entry)};
  // The others belong to the machine that made the layer.
  std::erase_if(attributes.extended, [](const auto& each) {
    return each.first != "security.capability" && !each.first.starts_with("user.");
  });
  return attributes;
}

Status write_member(Ext4Writer& disk, LayerReader& reader, Whiteouts& whiteouts, const MemberPath& path,
                    archive_entry* entry) {
  if (path.name.empty()) {
    const bool is_folder = archive_entry_filetype(entry) == AE_IFDIR;
    return is_folder ? disk.set_attributes(Ext4Writer::kRoot, attributes_of(entry)) : Status();
  }
  const Ext4Writer::Inode folder = TRY(disk.make_folders(path.folder()));
  if (whiteouts.is_marker(path, entry)) return {};
  if (archive_entry_hardlink(entry) == nullptr) {
    return disk.add(folder, path.name, attributes_of(entry),
                    [&](std::span<char> buffer) { return reader.read(buffer); });
  }
  const MemberPath from = TRY(MemberPath::parse(archive_entry_hardlink(entry)));
  const auto original = TRY(disk.find(TRY(disk.make_folders(from.folder())), from.name));
  if (!original) return fail(Code::invalid, "it is a hard link to ", from.name, ", which the image lacks");
  return disk.link(folder, path.name, *original);
}

Result<std::string> run_unpacker(std::span<const std::string> arguments) {
  constexpr int kDisk = 3;
  constexpr int kLayer = 4;
  TRY(launcher::limit_resources(kUnpackerDescriptors, TRY(file_size(kDisk))));
  TRY(TRY(launcher::SyscallFilter::for_disk_editor()).install());
  const auto word = [&](size_t at) { return at < arguments.size() ? arguments[at] : ""; };
  const LayerKind kind = enum_from_name<LayerKind>(word(1)).value_or(LayerKind::oci);
  if (word(0) == "make-way")
    return concat(TRY(make_way_for_layer(kLayer, kDisk, parse_integer<uint64_t>(word(2)).value_or(0), kind)));
  if (word(0) == "folder") {
    TRY(make_folder_in_disk(kDisk, word(1)));
  } else if (word(0) == "write") {
    TRY(write_layer(kLayer, kDisk, kind));
  } else if (word(0) == "erase-deleted") {
    TRY(erase_deleted_data(kDisk));
  } else if (word(0) == "index") {
    const uint32_t first_block = parse_integer<uint32_t>(word(1)).value_or(0);
    TRY(write_all(kLayer, TRY(write_erofs(TRY(read_ext4_tree(kDisk)), first_block, TRY(file_size(kDisk))))));
  } else {
    return fail(Code::invalid, kUnpackerProgramName,
                " takes make-way, write, folder, erase-deleted or index");
  }
  return "";
}

}  // namespace

Result<uint64_t> make_way_for_layer(int layer, int disk, uint64_t limit, LayerKind kind) {
  const std::unique_ptr<Ext4Writer> writer = TRY(Ext4Writer::open(disk));
  LayerSize size;
  Whiteouts whiteouts(kind);
  TRY(LayerReader().for_each(layer, [&](const MemberPath& path, archive_entry* entry) -> Status {
    if (const auto removed = whiteouts.removed_by(path, entry)) TRY(apply_whiteout(*writer, *removed));
    size.add(path, entry);
    if (size.entries() > limits::kImageEntries)
      return fail(Code::too_large, "a layer is limited to ", limits::kImageEntries, " files");
    if (size.disk_bytes(writer->room()) <= limit) return {};
    return image_too_large(limit);
  }));
  const uint64_t bytes = size.disk_bytes(writer->room());
  TRY(writer->finish());
  return bytes;
}

Status write_layer(int layer, int disk, LayerKind kind) {
  const std::unique_ptr<Ext4Writer> writer = TRY(Ext4Writer::open(disk));
  LayerReader reader;
  Whiteouts whiteouts(kind);
  TRY(reader.for_each(layer, [&](const MemberPath& path, archive_entry* entry) {
    return write_member(*writer, reader, whiteouts, path, entry);
  }));
  return writer->finish();
}

Status make_folder_in_disk(int disk, std::string_view path) {
  const std::unique_ptr<Ext4Writer> writer = TRY(Ext4Writer::open(disk));
  TRY(writer->make_folders(path));
  return writer->finish();
}

void unpacker_main(std::span<const std::string> arguments) {
  const Result<std::string> output = run_unpacker(arguments);
  (void)write_all(STDOUT_FILENO, output ? *output : output.error().message);
  std::_Exit(output ? 0 : 1);
}

}  // namespace space::templates
