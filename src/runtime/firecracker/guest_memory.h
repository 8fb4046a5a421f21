// A running guest's memory, read from outside its Firecracker. Offsets are those of a snapshot's memory.
#pragma once

#include "runtime/page_map.h"

namespace space::runtime::firecracker {

// A part of a guest's memory that is in one piece in the VMM, from the address `base + part.offset` on.
struct Region {
  uint64_t base = 0;
  Range part;

  bool operator==(const Region&) const = default;
};

// From the text of /proc/PID/maps. Empty unless the VMM maps a snapshot: the memory of a guest that was
// booted has no mark, and merges with its neighbours.
std::vector<Region> find_regions(std::string_view maps, uint64_t memory_bytes);

// What the balloon has taken of that region at some time. Those pages read as zeros until they are written.
std::vector<Range> find_given_back(std::string_view maps, const Region& region);

class GuestMemory {
 public:
  // Empty where find_regions is.
  static Result<std::optional<GuestMemory>> open(launcher::AddressSpace vmm, uint64_t memory_bytes);

  // Since the restore. A page that the balloon took counts only if it was used again.
  Result<std::vector<Range>> pages(PageUse use) const;
  // How many bytes of these differ from the image, by a sample.
  Result<uint64_t> estimate_changed(const std::vector<Range>& pages, const MemoryImage& image) const;
  // Of the memory that has become the VMM's since it started, also if the balloon has taken it since.
  Result<uint64_t> bytes_faulted() const;
  // Offers all in which the guest may differ from what it was restored from.
  Status offer_all(MemoryImage& image) const;

 private:
  Status offer_given_back(const std::vector<Range>& written, MemoryImage& image) const;
  const Region& region_at(uint64_t offset) const;

  launcher::AddressSpace vmm_;
  std::vector<Region> regions_;
};

}  // namespace space::runtime::firecracker
