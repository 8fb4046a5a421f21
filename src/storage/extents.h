// What the filesystem can tell about a file without reading it.
#pragma once

#include <cstdint>
#include <vector>

#include "base/result.h"

namespace space::storage {

// A set of byte offsets.
class Ranges {
 public:
  using Range = std::pair<uint64_t, uint64_t>;  // From the first up to, but not including, the second.

  static Ranges everything();

  // In rising order.
  void append(uint64_t begin, uint64_t end);
  bool overlaps(uint64_t offset, uint64_t length) const;
  const std::vector<Range>& all() const { return ranges_; }

 private:
  std::vector<Range> ranges_;
};

// Outside these the file reads as zeros.
Result<Ranges> data_ranges(int file);

// Outside these the two files are the same, because both have a hole or both use the same blocks of the
// disk. Whatever is in doubt is included. Writes back both files' dirty pages first.
Ranges changed_ranges(int file, int parent);

}  // namespace space::storage
