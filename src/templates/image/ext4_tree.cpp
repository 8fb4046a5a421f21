#include <unordered_map>

#include "templates/image/erofs.h"
#include "templates/image/ext4_library.h"

namespace space::templates {
namespace {

Result<std::vector<ErofsNode::Extent>> read_extents(ext2_filsys system, ext2_ino_t number,
                                                    ext2_inode& inode) {
  std::vector<ErofsNode::Extent> extents;
  ext2_extent_handle_t opened = nullptr;
  TRY(check_ext2(ext2fs_extent_open2(system, number, &inode, &opened)));
  const std::unique_ptr<ext2_extent_handle, decltype(&ext2fs_extent_free)> tree(opened, ext2fs_extent_free);
  ext2fs_extent found{};
  for (int step = EXT2_EXTENT_ROOT;; step = EXT2_EXTENT_NEXT_LEAF) {
    const errcode_t code = ext2fs_extent_get(tree.get(), step, &found);
    if (code == EXT2_ET_EXTENT_NO_NEXT) return extents;
    TRY(check_ext2(code));
    // Blocks that were only reserved hold what was there before.
    if ((found.e_flags & (EXT2_EXTENT_FLAGS_LEAF | EXT2_EXTENT_FLAGS_UNINIT)) != EXT2_EXTENT_FLAGS_LEAF)
      continue;
    if (extents.size() > ext2fs_blocks_count(system->super))
      return fail(Code::invalid, "a file has too many parts");
    ErofsNode::Extent* last = extents.empty() ? nullptr : &extents.back();
    if (last != nullptr && last->first + last->count == found.e_lblk &&
        last->place + last->count == found.e_pblk) {
      last->count += found.e_len;
    } else {
      extents.push_back(
          {static_cast<uint32_t>(found.e_lblk), static_cast<uint32_t>(found.e_pblk), found.e_len});
    }
  }
}

Result<ErofsNode> read_node(ext2_filsys system, ext2_ino_t number) {
  ext2_inode_large whole{};
  ext2_inode& inode = *EXT2_INODE(&whole);
  TRY(check_ext2(ext2fs_read_inode_full(system, number, &inode, sizeof whole)));
  const uint32_t finer = whole.i_extra_isize >= 12 ? whole.i_mtime_extra : 0;
  ErofsNode node{.mode = inode.i_mode,
                 .uid = inode_uid(inode),
                 .gid = inode_gid(inode),
                 .links = inode.i_links_count,
                 .modified = ext2_time(inode.i_mtime, finer)};
  if (S_ISLNK(inode.i_mode)) node.bytes = TRY(read_ext2_link(system, number));
  if (S_ISCHR(inode.i_mode) || S_ISBLK(inode.i_mode))
    node.device = inode.i_block[0] != 0 ? inode.i_block[0] : inode.i_block[1];
  if (S_ISREG(inode.i_mode)) node.size = EXT2_I_SIZE(&inode);
  if (node.size > 0) node.extents = TRY(read_extents(system, number, inode));
  return node;
}

}  // namespace

Result<std::vector<ErofsNode>> read_ext4_tree(int disk) {
  const Ext2System system = TRY(open_ext2(disk, 0));
  if (system->blocksize != kErofsBlockBytes)
    return fail(Code::invalid, "the image's blocks are of another size");
  std::vector<ErofsNode> nodes;
  std::vector<ext2_ino_t> numbers{EXT2_ROOT_INO};
  std::unordered_map<ext2_ino_t, size_t> places{{EXT2_ROOT_INO, 0}};
  while (nodes.size() < numbers.size()) {
    const ext2_ino_t number = numbers[nodes.size()];
    ErofsNode& node = nodes.emplace_back(TRY(read_node(system.get(), number)));
    if (!S_ISDIR(node.mode)) continue;
    TRY(for_each_ext2_entry(system.get(), number, [&](const std::string& name, const ext2_dir_entry& entry) {
      const auto [place, is_new] = places.try_emplace(entry.inode, numbers.size());
      if (is_new) numbers.push_back(entry.inode);
      node.entries[name] = place->second;
    }));
  }
  return nodes;
}

}  // namespace space::templates
