#include "base/ids.h"

#include <sys/random.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "base/clock.h"

namespace space {
namespace {

constexpr std::string_view kUuidShape = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";

// Milliseconds, then a 12-bit counter for the ids of one millisecond.
uint64_t next_tick() {
  static std::mutex mutex;
  static uint64_t last = 0;
  const std::scoped_lock lock(mutex);
  last = std::max(last + 1, static_cast<uint64_t>(now().time_since_epoch().count()) << 12);
  return last;
}

}  // namespace

std::string random_bytes(size_t count) {
  std::string bytes(count, '\0');
  for (size_t filled = 0; filled < count;) {
    const ssize_t got = ::getrandom(&bytes[filled], count - filled, 0);
    if (got < 0 && errno != EINTR) std::abort();
    filled += std::max<ssize_t>(got, 0);
  }
  return bytes;
}

std::string new_id(std::string_view prefix) {
  const uint64_t tick = next_tick();
  const uint64_t high = std::byteswap(((tick >> 12) << 16) | 0x7000 | (tick & 0xfff));
  std::string bytes = random_bytes(16);
  std::memcpy(bytes.data(), &high, sizeof high);
  bytes[8] = static_cast<char>((bytes[8] & 0x3f) | 0x80);
  std::string uuid = to_hex(bytes);
  for (const size_t dash : {8, 13, 18, 23}) uuid.insert(dash, "-");
  return concat(prefix, uuid);
}

bool is_id(std::string_view prefix, std::string_view text) {
  return text.starts_with(prefix) &&
         std::ranges::equal(text.substr(prefix.size()), kUuidShape, [](char actual, char shape) {
           return shape == '-' ? actual == '-' : std::string_view("0123456789abcdef").contains(actual);
         });
}

}  // namespace space
