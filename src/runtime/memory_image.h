// A VM's memory as of its latest capture, kept in its folder. Each capture brings it up to date and reflinks
// it, so consecutive snapshots share every block that did not change.
//
// Pages are compared with what the file really holds. An update that was cut short is therefore mended by
// offering the same pages again, once the page cache, which keeps what it failed to write, is forgotten.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/runtime.h"

namespace space::runtime {

inline constexpr uint64_t kPageBytes = 4096;

struct Range {
  uint64_t offset = 0;
  uint64_t length = 0;

  uint64_t end() const { return offset + length; }
  bool operator==(const Range&) const = default;
};

// Lengthens the last range if the page follows it.
void add_page(std::vector<Range>& ranges, uint64_t offset);

uint64_t bytes_in(const std::vector<Range>& ranges);

// Has the kernel read these into the page cache, side by side, and does not wait for that.
void start_reading(int file, const std::vector<Range>& ranges);

// The pages of the first `size` bytes that are not holes.
Result<std::vector<Range>> data_ranges(int file, uint64_t size);

// Writes back the file's dirty pages. Fails if any write-back has failed since this descriptor was last
// asked.
Status write_back_file(int file);

class MemoryImage {
 public:
  // For a new VM: its memory starts as `origin`, or as zeros. This takes constant time, unlike a reflink.
  static Status begin(const MachineSpec& spec, const std::optional<fs::path>& origin);
  // After an update that failed, or may have.
  static Status forget_cache(const MachineSpec& spec);
  static Result<MemoryImage> open(const MachineSpec& spec, uint64_t bytes);

  uint64_t size() const { return size_; }
  // The most that it sets aside.
  static constexpr uint64_t kSetAsideBytes = uint64_t{32} << 20;

  // Fails with no_capacity unless the pool has room for all of these to have changed.
  Status expect(const std::vector<Range>& ranges) const;

  Result<std::vector<Range>> held_ranges() const { return data_ranges(file_.get(), size_); }
  // Reads these into the page cache, so that offering them waits for no disk.
  Status warm(const std::vector<Range>& ranges) const;
  Status warm_all() const { return warm(TRY(held_ranges())); }
  // Whether the file's page is the one that `source` holds at `base + offset`.
  Result<bool> matches(int source, uint64_t base, uint64_t offset) const;
  // The VM's present pages, which `source` holds from `base` on. Those that differ are set aside, and
  // written only when they are many.
  Status offer(int source, uint64_t base, const std::vector<Range>& ranges);
  // The same for one page; an empty one is all zeros. Of several offers of a page, the last counts.
  Status offer_page(uint64_t offset, std::string_view page);
  // Writes what was set aside, and reflinks the whole.
  Status save_as(const fs::path& path);

 private:
  struct Change {
    Range range;
    bool is_zeros = false;
  };

  bool is_set_aside(uint64_t offset) const { return set_aside_[offset / kPageBytes]; }
  Status set_aside(uint64_t offset, std::string_view page);
  Status write_changes();

  Room* room_ = nullptr;
  fs::path path_;
  Fd file_;
  uint64_t size_ = 0;
  std::vector<Change> changes_;  // In the order in which they must be written.
  std::string changed_bytes_;
  std::vector<bool> set_aside_;
  std::vector<bool> may_hold_data_;  // Empty until a page is offered alone.
};

}  // namespace space::runtime
