// A reply, cut at each NUL.
#include <cstdlib>

#include "base/text.h"
#include "gateway/jailed/scrubber.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr std::string_view kSecret = "abab/abc";
  space::gateway::Scrubber scrubber;
  scrubber.add(kSecret);
  std::string passed;
  size_t fed = 0;
  for (const std::string_view piece : space::split({reinterpret_cast<const char*>(data), size}, '\0')) {
    passed += scrubber.feed(piece);
    fed += piece.size();
  }
  passed += scrubber.finish();
  if (passed.size() != fed || passed.contains(kSecret)) std::abort();
  return 0;
}
