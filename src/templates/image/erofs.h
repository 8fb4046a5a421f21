// Writes the part of an EROFS image that is not files' contents. Those stay where an ext4 image has them, so
// the two share their blocks, and a template is converted in the time that it takes to list it. No library
// does this.
#pragma once

#include <sys/stat.h>

#include <map>
#include <string>
#include <vector>

#include "base/result.h"

namespace space::templates {

inline constexpr uint64_t kErofsBlockBytes = 4096;

struct ErofsNode {
  struct Extent {
    uint32_t first = 0;  // Within the file, in blocks.
    uint32_t place = 0;  // Within the image.
    uint32_t count = 0;
  };

  uint16_t mode = S_IFDIR | 0755;
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint32_t links = 1;
  uint32_t device = 0;
  timespec modified{};
  // A file that lies in the image already has a size and extents. Any other, and a link, has bytes.
  uint64_t size = 0;
  std::vector<Extent> extents;
  std::string bytes;
  std::map<std::string, size_t> entries;  // A folder's, with "." and "..", as indexes of nodes.
};

// The image's first block, followed by the blocks that go at `first_free_block`. The first node is the root.
Result<std::string> write_erofs(std::vector<ErofsNode> nodes, uint32_t first_free_block, uint64_t max_bytes);
// Where those begin, by an image's first block.
uint32_t first_block_of_index(std::string_view first_block);

// A whole image whose only file is a program.
Result<std::string> erofs_of_program(const std::string& name, std::string_view program);

// A guest wrote the ext4 image, so only the unpacker's jail may call this.
Result<std::vector<ErofsNode>> read_ext4_tree(int disk);

}  // namespace space::templates
