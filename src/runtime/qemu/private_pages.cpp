#include "runtime/qemu/private_pages.h"

#include <algorithm>

namespace space::runtime::qemu {
namespace {

constexpr uint64_t kPresent = uint64_t{1} << 63;
constexpr uint64_t kSwapped = uint64_t{1} << 62;
constexpr uint64_t kOfFile = uint64_t{1} << 61;
constexpr uint64_t kEntriesPerRead = 16384;

}  // namespace

Result<std::vector<Range>> private_pages(int pagemap, uint64_t base, uint64_t size) {
  std::vector<Range> ranges;
  std::vector<uint64_t> entries;
  for (uint64_t offset = 0; offset < size;) {
    entries.resize(std::min(kEntriesPerRead, (size - offset) / kPageBytes));
    const std::span bytes(reinterpret_cast<char*>(entries.data()), entries.size() * sizeof(uint64_t));
    if (TRY(read_at(pagemap, bytes, (base + offset) / kPageBytes * sizeof(uint64_t))) != bytes.size()) {
      return fail(Code::unavailable, "the VM's page map ended early");
    }
    for (const uint64_t entry : entries) {
      if ((entry & (kPresent | kSwapped)) != 0 && (entry & kOfFile) == 0) add_page(ranges, offset);
      offset += kPageBytes;
    }
  }
  return ranges;
}

}  // namespace space::runtime::qemu
