#include <cstdlib>
#include <set>

#include "templates/image/ext4_journal.h"

using namespace space;

// So that short inputs hold many blocks, each is 64 bytes that repeat.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr size_t kPatternBytes = 64;
  std::set<uint32_t> seen;
  const auto copies =
      templates::read_ext4_journal(1024, [&](uint32_t place, std::span<char> block) -> Status {
        if (!seen.insert(place).second) std::abort();
        if (place >= size / kPatternBytes) return fail(Code::corrupt, "it ends early");
        for (size_t at = 0; at < block.size(); ++at)
          block[at] = static_cast<char>(data[(place * kPatternBytes) + (at % kPatternBytes)]);
        return {};
      });
  if (!copies) return 0;
  for (const auto& [home, copy] : *copies) {
    if (!seen.insert(copy.place).second) std::abort();
  }
  return 0;
}
