#include "storage/extents.h"

#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <span>

namespace space::storage {
namespace {

constexpr uint64_t kEnd = UINT64_MAX;

// A stretch of a file that is mapped in one way. Stretches cover every offset, in order.
struct Stretch {
  enum class Kind : uint8_t { hole, shared, other };

  uint64_t end = kEnd;
  Kind kind = Kind::hole;
  uint64_t shift = 0;  // From an offset in the file to one on the disk.
};

// Any other flag (delayed, unwritten, inline, compressed) means that the address does not tell the content.
Stretch stretch_of(const fiemap_extent& extent) {
  const bool shared = (extent.fe_flags & ~FIEMAP_EXTENT_LAST) == FIEMAP_EXTENT_SHARED;
  return {.end = extent.fe_logical + extent.fe_length,
          .kind = shared ? Stretch::Kind::shared : Stretch::Kind::other,
          .shift = extent.fe_physical - extent.fe_logical};
}

Result<std::vector<Stretch>> map_file(int file) {
  constexpr size_t kBatch = 1024;
  std::vector<uint64_t> buffer((sizeof(fiemap) + (kBatch * sizeof(fiemap_extent))) / sizeof(uint64_t));
  auto* request = reinterpret_cast<fiemap*>(buffer.data());
  std::vector<Stretch> stretches;
  uint64_t offset = 0;
  do {
    request->fm_start = offset;
    request->fm_length = FIEMAP_MAX_OFFSET - offset;
    // Until a dirty page is written back, its copy-on-write is pending and the map shows the shared block.
    request->fm_flags = FIEMAP_FLAG_SYNC;
    request->fm_extent_count = kBatch;
    TRY(check(::ioctl(file, FS_IOC_FIEMAP, request), "map a file's extents"));
    for (const fiemap_extent& extent : std::span(&request->fm_extents[0], request->fm_mapped_extents)) {
      if (extent.fe_logical > offset) stretches.push_back({.end = extent.fe_logical});
      stretches.push_back(stretch_of(extent));
      if (stretches.back().end <= offset) return fail(Code::internal, "a file's extents are out of order");
      offset = stretches.back().end;
    }
  } while (request->fm_mapped_extents > 0);
  stretches.emplace_back();
  return stretches;
}

}  // namespace

Ranges Ranges::everything() {
  Ranges all;
  all.append(0, kEnd);
  return all;
}

void Ranges::append(uint64_t begin, uint64_t end) {
  if (begin >= end) return;
  if (!ranges_.empty() && ranges_.back().second >= begin) {
    ranges_.back().second = end;
  } else {
    ranges_.emplace_back(begin, end);
  }
}

bool Ranges::overlaps(uint64_t offset, uint64_t length) const {
  const auto next = std::ranges::partition_point(ranges_, [&](auto range) { return range.second <= offset; });
  return next != ranges_.end() && next->first < offset + length;
}

Result<Ranges> data_ranges(int file) {
  Ranges data;
  for (off_t end = 0;;) {
    const off_t begin = ::lseek(file, end, SEEK_DATA);
    if (begin < 0 && errno == ENXIO) return data;
    TRY(check(begin, "find a file's data"));
    end = ::lseek(file, begin, SEEK_HOLE);
    TRY(check(end, "find a file's holes"));
    data.append(begin, end);
  }
}

Ranges changed_ranges(int file, int parent) {
  struct stat file_status{};
  struct stat parent_status{};
  if (::fstat(file, &file_status) < 0 || ::fstat(parent, &parent_status) < 0 ||
      file_status.st_dev != parent_status.st_dev) {
    return Ranges::everything();
  }
  const auto ours = map_file(file);
  const auto theirs = map_file(parent);
  if (!ours || !theirs) return Ranges::everything();

  // Past the shorter file's end, a shared last block says nothing.
  const uint64_t common = std::min(file_status.st_size, parent_status.st_size);
  Ranges changed;
  auto our = ours->begin();
  auto their = theirs->begin();
  for (uint64_t offset = 0; offset < common;) {
    const uint64_t end = std::min({our->end, their->end, common});
    if (our->kind == Stretch::Kind::other || our->kind != their->kind || our->shift != their->shift) {
      changed.append(offset, end);
    }
    offset = end;
    if (our->end == end) ++our;
    if (their->end == end) ++their;
  }
  if (file_status.st_size != parent_status.st_size) changed.append(common, kEnd);
  return changed;
}

}  // namespace space::storage
