#include "runtime/firecracker/guest_memory.h"

#include <algorithm>

#include "base/limits.h"

namespace space::runtime::firecracker {
namespace {

// Devices have the last GiB below 4 GiB, and Firecracker maps what lies above them apart.
constexpr uint64_t kLowMemoryBytes = 3072 * kMiB;
constexpr size_t kMapsBytes = 16 * kMiB;
constexpr uint64_t kSamplePages = 128;

// Evenly spread.
std::vector<Range> sample_of(const std::vector<Range>& pages) {
  const uint64_t stride = std::max<uint64_t>(1, bytes_in(pages) / kPageBytes / kSamplePages) * kPageBytes;
  std::vector<Range> sample;
  uint64_t at = 0;
  for (const Range& range : pages) {
    for (; at < range.length; at += stride) sample.push_back({range.offset + at, kPageBytes});
    at -= range.length;
  }
  return sample;
}

}  // namespace

std::vector<Region> find_regions(std::string_view maps, uint64_t memory_bytes) {
  std::vector<Region> regions{{.part = {0, std::min(memory_bytes, kLowMemoryBytes)}}};
  if (memory_bytes > kLowMemoryBytes)
    regions.push_back({.part = {kLowMemoryBytes, memory_bytes - kLowMemoryBytes}});
  const std::string file = concat(' ', launcher::jail_path(launcher::JailFile::memory));
  // The balloon cuts a region into pieces. Each that is left of the file tells where the whole is.
  for (const std::string_view line : split(maps, '\n')) {
    if (!line.contains(file)) continue;
    const auto fields = split(line, ' ');
    const auto address = parse_integer<uint64_t>(line.substr(0, line.find('-')), 16);
    const auto offset = fields.size() > 2 ? parse_integer<uint64_t>(fields[2], 16) : std::nullopt;
    if (!address || !offset) return {};
    Region& region = *offset < kLowMemoryBytes ? regions.front() : regions.back();
    if (region.base != 0 && region.base != *address - *offset) return {};
    region.base = *address - *offset;
  }
  if (std::ranges::count(regions, 0, &Region::base) > 0) return {};
  return regions;
}

Result<std::optional<GuestMemory>> GuestMemory::open(launcher::AddressSpace vmm, uint64_t memory_bytes) {
  GuestMemory memory;
  memory.regions_ = find_regions(TRY(read_all(vmm.maps.get(), kMapsBytes)), memory_bytes);
  if (memory.regions_.empty()) return std::nullopt;
  vmm.maps.reset();
  memory.vmm_ = std::move(vmm);
  return memory;
}

Result<std::vector<Range>> GuestMemory::pages(PageUse use) const {
  std::vector<Range> all;
  for (const Region& region : regions_) {
    const std::vector<Range> some = TRY(used_pages(vmm_.pagemap.get(), region.base, region.part, use));
    all.insert(all.end(), some.begin(), some.end());
  }
  return all;
}

Result<uint64_t> GuestMemory::estimate_changed(const std::vector<Range>& pages,
                                               const MemoryImage& image) const {
  const std::vector<Range> sample = sample_of(pages);
  if (sample.empty()) return 0;
  TRY(image.warm(sample));
  uint64_t changed = 0;
  for (const Range& page : sample) {
    if (!TRY(image.matches(vmm_.bytes.get(), region_at(page.offset).base, page.offset))) ++changed;
  }
  return bytes_in(pages) * changed / sample.size();
}

Status GuestMemory::offer(const std::vector<Range>& pages, MemoryImage& image) const {
  for (const Region& region : regions_) {
    std::vector<Range> inside = pages;
    std::erase_if(inside, [&](const Range& range) { return region_at(range.offset) != region; });
    TRY(image.offer(vmm_.bytes.get(), region.base, inside));
  }
  return {};
}

const Region& GuestMemory::region_at(uint64_t offset) const {
  return offset < regions_.front().part.end() ? regions_.front() : regions_.back();
}

}  // namespace space::runtime::firecracker
