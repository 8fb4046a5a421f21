// The format is that of Linux's fs/erofs/erofs_fs.h.
#include "templates/image/erofs.h"

#include <cstring>

namespace space::templates {
namespace {

constexpr uint64_t kErofsSuperblockAt = 1024;
constexpr uint64_t kErofsSlotBytes = 32;
constexpr uint32_t kErofsChunkedFiles = 4;
enum ErofsLayout : uint8_t { erofs_plain = 0, erofs_inline_tail = 2, erofs_block_map = 4 };

struct ErofsSuperblock {
  uint32_t magic = 0xe0f5e1e2;
  std::array<uint32_t, 2> checksum_and_features{};
  uint8_t block_bits = 12;
  uint8_t extra_slots = 0;
  uint16_t root = 0;
  uint64_t inodes = 0;
  std::array<uint32_t, 3> built_at{};
  uint32_t blocks = 0;
  uint32_t first_index_block = 0;
  std::array<uint32_t, 9> attributes_and_names{};
  uint32_t needed_features = kErofsChunkedFiles;
};

struct ErofsInode {
  uint16_t format = 1;  // The long form, with the layout in the next bits.
  uint16_t attributes = 0;
  uint32_t mode = 0;
  uint64_t size = 0;
  uint32_t place = 0;  // Or a device's number.
  uint32_t number = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;
  int64_t seconds = 0;
  uint32_t nanoseconds = 0;
  uint32_t links = 0;
  std::array<char, 16> reserved{};
};

struct [[gnu::packed]] ErofsEntry {
  uint64_t slot = 0;
  uint16_t name_at = 0;
  uint16_t type = 0;
};

uint64_t blocks_for(uint64_t bytes) {
  return (bytes + kErofsBlockBytes - 1) / kErofsBlockBytes;
}

template <typename Record>
void put_record(std::string& into, uint64_t at, const Record& record) {
  std::memcpy(&into.at(at), &record, sizeof record);
}

uint16_t entry_type(mode_t mode) {
  constexpr std::array<mode_t, 8> kTypes{0, S_IFREG, S_IFDIR, S_IFCHR, S_IFBLK, S_IFIFO, S_IFSOCK, S_IFLNK};
  return (std::ranges::find(kTypes, mode & S_IFMT) - kTypes.begin()) % kTypes.size();
}

// Each block has its entries first and their names after. Its length does not depend on `slots`.
std::string folder_bytes(const ErofsNode& folder, const std::vector<ErofsNode>& nodes,
                         const std::vector<uint64_t>& slots) {
  std::string bytes;
  for (auto next = folder.entries.begin(); next != folder.entries.end();) {
    auto end = next;
    for (size_t used = 0;
         end != folder.entries.end() && (used += sizeof(ErofsEntry) + end->first.size()) <= kErofsBlockBytes;)
      ++end;
    const size_t block = blocks_for(bytes.size()) * kErofsBlockBytes;
    bytes.resize(block + (std::distance(next, end) * sizeof(ErofsEntry)));
    for (size_t at = block; next != end; ++next, at += sizeof(ErofsEntry)) {
      put_record(bytes, at,
                 ErofsEntry{slots[next->second], static_cast<uint16_t>(bytes.size() - block),
                            entry_type(nodes[next->second].mode)});
      bytes += next->first;
    }
  }
  return bytes;
}

ErofsLayout layout_of(const ErofsNode& node) {
  if (const uint64_t tail = node.bytes.size() % kErofsBlockBytes; !node.bytes.empty())
    return tail > 0 && tail + sizeof(ErofsInode) <= kErofsBlockBytes ? erofs_inline_tail : erofs_plain;
  const bool is_one_piece = node.extents.size() == 1 && node.extents[0].first == 0 &&
                            node.extents[0].count >= blocks_for(node.size);
  return node.size == 0 || is_one_piece ? erofs_plain : erofs_block_map;
}

// What follows its inode.
uint64_t attached_bytes(const ErofsNode& node) {
  if (layout_of(node) == erofs_block_map) return blocks_for(node.size) * sizeof(uint32_t);
  return layout_of(node) == erofs_inline_tail ? node.bytes.size() % kErofsBlockBytes : 0;
}

// `index` begins one block before `first_block`. Whole blocks of the node's bytes are added at its end.
void put_node(std::string& index, uint64_t at, const ErofsNode& node, uint32_t first_block) {
  const ErofsLayout layout = layout_of(node);
  ErofsInode inode{.format = static_cast<uint16_t>(1U | (layout << 1U)),
                   .mode = node.mode,
                   .size = node.bytes.empty() ? node.size : node.bytes.size(),
                   .place = node.device,
                   .uid = node.uid,
                   .gid = node.gid,
                   .seconds = node.modified.tv_sec,
                   .nanoseconds = static_cast<uint32_t>(node.modified.tv_nsec),
                   .links = node.links};
  const uint64_t after = at + sizeof inode;
  if (!node.bytes.empty()) {
    const uint64_t body = node.bytes.size() - attached_bytes(node);
    inode.place = first_block - 1 + (index.size() / kErofsBlockBytes);
    node.bytes.copy(index.data() + after, std::string::npos, body);
    index.append(node.bytes, 0, body).resize(blocks_for(index.size()) * kErofsBlockBytes);
  } else if (layout == erofs_block_map) {
    std::memset(&index.at(after), 0xff, attached_bytes(node));  // Holes.
    for (const ErofsNode::Extent& extent : node.extents) {
      for (uint64_t block = 0; block < extent.count && extent.first + block < blocks_for(node.size); ++block)
        put_record(index, after + ((extent.first + block) * sizeof(uint32_t)),
                   static_cast<uint32_t>(extent.place + block));
    }
  } else if (node.size > 0) {
    inode.place = node.extents[0].place;
  }
  put_record(index, at, inode);
}

}  // namespace

Result<std::string> write_erofs(std::vector<ErofsNode> nodes, uint32_t first_free_block, uint64_t max_bytes) {
  std::vector<uint64_t> slots(nodes.size());
  // A slot is an inode's number, which must not be 0.
  uint64_t end = kErofsSlotBytes;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (S_ISDIR(nodes[i].mode)) nodes[i].bytes = folder_bytes(nodes[i], nodes, slots);
    const uint64_t bytes = sizeof(ErofsInode) + attached_bytes(nodes[i]);
    if ((end % kErofsBlockBytes) + bytes > kErofsBlockBytes) end = blocks_for(end) * kErofsBlockBytes;
    slots[i] = end / kErofsSlotBytes;
    end += (bytes + kErofsSlotBytes - 1) / kErofsSlotBytes * kErofsSlotBytes;
    if (end > max_bytes)
      return fail(Code::too_large, "the image has a sparse file that is too large for gVisor");
  }
  std::string index((1 + blocks_for(end)) * kErofsBlockBytes, '\0');
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (S_ISDIR(nodes[i].mode)) nodes[i].bytes = folder_bytes(nodes[i], nodes, slots);
    put_node(index, kErofsBlockBytes + (slots[i] * kErofsSlotBytes), nodes[i], first_free_block);
  }
  put_record(index, kErofsSuperblockAt,
             ErofsSuperblock{.root = static_cast<uint16_t>(slots.at(0)),
                             .inodes = nodes.size(),
                             .blocks = static_cast<uint32_t>(first_free_block - 1 + blocks_for(index.size())),
                             .first_index_block = first_free_block});
  return index;
}

uint32_t first_block_of_index(std::string_view first_block) {
  ErofsSuperblock superblock;
  first_block.copy(reinterpret_cast<char*>(&superblock), sizeof superblock, kErofsSuperblockAt);
  return superblock.first_index_block;
}

Result<std::string> erofs_of_program(const std::string& name, std::string_view program) {
  return write_erofs({{.links = 2, .entries = {{".", 0}, {"..", 0}, {name, 1}}},
                      {.mode = S_IFREG | 0755, .bytes = std::string(program)}},
                     1, UINT64_MAX);
}

}  // namespace space::templates
