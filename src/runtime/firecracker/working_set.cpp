#include "runtime/firecracker/working_set.h"

#include <algorithm>
#include <cstring>

namespace space::runtime::firecracker {
namespace {

// As it is stored.
struct PageRun {
  uint32_t first = 0;
  uint32_t count = 0;
};

fs::path working_set_path(const SnapshotFiles& snapshot) {
  return snapshot.folder / "working-set";
}

}  // namespace

Status save_working_set(const SnapshotFiles& snapshot, std::vector<Range> used) {
  std::ranges::stable_sort(used, {}, &Range::length);
  std::vector<PageRun> runs;
  uint64_t room = kMostWorkingSetBytes;
  for (const Range& range : used) {
    const uint64_t length = std::min(range.length, room);
    if (length == 0) break;
    runs.push_back({.first = static_cast<uint32_t>(range.offset / kPageBytes),
                    .count = static_cast<uint32_t>(length / kPageBytes)});
    room -= length;
  }
  std::ranges::sort(runs, {}, &PageRun::first);
  return write_file(working_set_path(snapshot),
                    {reinterpret_cast<const char*>(runs.data()), runs.size() * sizeof(PageRun)});
}

std::vector<Range> read_working_set(const SnapshotFiles& snapshot) {
  constexpr size_t kMostFileBytes = kMostWorkingSetBytes / kPageBytes * sizeof(PageRun);
  const std::string bytes = read_file(working_set_path(snapshot), kMostFileBytes).value_or("");
  if (bytes.size() % sizeof(PageRun) != 0) return {};
  std::vector<Range> ranges;
  for (size_t at = 0; at < bytes.size(); at += sizeof(PageRun)) {
    PageRun run;
    std::memcpy(&run, &bytes[at], sizeof run);
    ranges.push_back({run.first * kPageBytes, run.count * kPageBytes});
  }
  if (bytes_in(ranges) > kMostWorkingSetBytes) return {};
  return ranges;
}

void prefetch_working_set(const SnapshotFiles& snapshot) {
  if (const Result<Fd> memory = open_file(snapshot.memory(), O_RDONLY))
    start_reading(memory->get(), read_working_set(snapshot));
}

}  // namespace space::runtime::firecracker
