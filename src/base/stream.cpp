#include "base/stream.h"

#include <atomic>

#include <vector>
#include "base/tasks.h"

#include "base/limits.h"

namespace space {
namespace {

// A peer that has left looks like one that has only finished sending, so the other's silence is bounded.
Status copy_to_end(Stream& from, Stream& to, std::atomic<bool>& half_closed) {
  std::vector<char> buffer(size_t{64} << 10);
  while (true) {
    const bool was_half_closed = half_closed;
    const Result<size_t> size = from.read(buffer, after(limits::kIdleConnectionTime));
    if (!size && size.error().code == Code::timed_out && !was_half_closed) continue;
    if (TRY(size) == 0) break;
    TRY(to.write({buffer.data(), *size}, kNever));
  }
  half_closed = true;
  to.close_write();
  return {};
}

}  // namespace

Status read_exactly(Stream& stream, std::span<char> buffer, Deadline deadline) {
  while (!buffer.empty()) {
    const size_t size = TRY(stream.read(buffer, deadline));
    if (size == 0) return fail(Code::unavailable, "the connection was closed");
    buffer = buffer.subspan(size);
  }
  return {};
}

void relay(Stream& first, Stream& second) {
  std::atomic<bool> half_closed = false;
  const auto pump = [&](Stream& from, Stream& to) {
    if (copy_to_end(from, to, half_closed)) return;
    from.abort();
    to.abort();
  };
  Tasks backward;
  if (backward.spawn([&] { pump(second, first); })) return pump(first, second);
  first.abort();
  second.abort();
}

}  // namespace space
