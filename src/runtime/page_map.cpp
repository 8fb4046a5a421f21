#include "runtime/page_map.h"

#include <algorithm>

namespace space::runtime {
namespace {

constexpr uint64_t kPresent = uint64_t{1} << 63;
constexpr uint64_t kSwapped = uint64_t{1} << 62;
constexpr uint64_t kOfFile = uint64_t{1} << 61;
constexpr uint64_t kEntriesPerRead = 16384;

}  // namespace

Result<std::vector<Range>> used_pages(int pagemap, uint64_t base, Range part, PageUse use) {
  const uint64_t unwanted = use == PageUse::written ? kOfFile : 0;
  std::vector<Range> ranges;
  std::vector<uint64_t> entries;
  for (uint64_t offset = part.offset; offset < part.end();) {
    entries.resize(std::min(kEntriesPerRead, (part.end() - offset) / kPageBytes));
    const std::span bytes(reinterpret_cast<char*>(entries.data()), entries.size() * sizeof(uint64_t));
    if (TRY(read_at(pagemap, bytes, (base + offset) / kPageBytes * sizeof(uint64_t))) != bytes.size()) {
      return fail(Code::unavailable, "the VM's page map ended early");
    }
    for (const uint64_t entry : entries) {
      if ((entry & (kPresent | kSwapped)) != 0 && (entry & unwanted) == 0) add_page(ranges, offset);
      offset += kPageBytes;
    }
  }
  return ranges;
}

}  // namespace space::runtime
