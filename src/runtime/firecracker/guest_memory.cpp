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

Result<std::string> read_afresh(const Fd& file) {
  TRY(check(::lseek(file.get(), 0, SEEK_SET), "seek"));
  return read_all(file.get(), kMapsBytes);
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

std::vector<Range> find_given_back(std::string_view maps, const Region& region) {
  std::vector<Range> ranges;
  for (const std::string_view line : split(maps, '\n')) {
    if (!trim(line).ends_with(" 00:00 0")) continue;
    const auto ends = split(line.substr(0, line.find(' ')), '-');
    const auto inside = [&](std::string_view address) {
      return std::clamp(parse_integer<uint64_t>(address, 16).value_or(0), region.base + region.part.offset,
                        region.base + region.part.end()) -
             region.base;
    };
    const uint64_t from = inside(ends.front());
    if (const uint64_t to = inside(ends.back()); from < to) ranges.push_back({from, to - from});
  }
  return ranges;
}

Result<std::optional<GuestMemory>> GuestMemory::open(launcher::AddressSpace vmm, uint64_t memory_bytes) {
  GuestMemory memory;
  memory.regions_ = find_regions(TRY(read_afresh(vmm.maps)), memory_bytes);
  if (memory.regions_.empty()) return std::nullopt;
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

Result<uint64_t> GuestMemory::bytes_faulted() const {
  constexpr size_t kMinorFaults = 8;  // Counted from the end of its name.
  const std::string counts = TRY(read_afresh(vmm_.counts));
  const auto fields = split(std::string_view(counts).substr(counts.rfind(')') + 1), ' ');
  return fields.size() > kMinorFaults ? parse_integer<uint64_t>(fields[kMinorFaults]).value_or(0) * kPageBytes
                                      : 0;
}

Status GuestMemory::offer_all(MemoryImage& image) const {
  const std::vector<Range> written = TRY(pages(PageUse::written));
  TRY(offer_given_back(written, image));
  TRY(image.warm(written));
  for (const Region& region : regions_) {
    std::vector<Range> inside = written;
    std::erase_if(inside, [&](const Range& range) { return region_at(range.offset) != region; });
    TRY(image.offer(vmm_.bytes.get(), region.base, inside));
  }
  return {};
}

// Or what the guest wiped and then freed would stay in its snapshots. The map is read after `written` was, so
// that a page which the balloon takes between the two is in one of them.
Status GuestMemory::offer_given_back(const std::vector<Range>& written, MemoryImage& image) const {
  std::vector<bool> is_written(image.size() / kPageBytes);
  for (const Range& range : written) {
    for (uint64_t at = range.offset; at < range.end(); at += kPageBytes) is_written[at / kPageBytes] = true;
  }
  const std::string maps = TRY(read_afresh(vmm_.maps));
  for (const Region& region : regions_) {
    for (const Range& range : find_given_back(maps, region)) {
      for (uint64_t at = range.offset; at < range.end(); at += kPageBytes) {
        if (!is_written[at / kPageBytes]) TRY(image.offer_page(at, {}));
      }
    }
  }
  return {};
}

const Region& GuestMemory::region_at(uint64_t offset) const {
  return offset < regions_.front().part.end() ? regions_.front() : regions_.back();
}

}  // namespace space::runtime::firecracker
