#include "base/stream.h"

#include <thread>
#include <vector>

namespace space {
namespace {

Status copy_to_end(Stream& from, Stream& to) {
  std::vector<char> buffer(size_t{64} << 10);
  while (const size_t size = TRY(from.read(buffer, kNever))) TRY(to.write({buffer.data(), size}, kNever));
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
  const auto pump = [](Stream& from, Stream& to) {
    if (copy_to_end(from, to)) return;
    from.abort();
    to.abort();
  };
  const std::jthread backward([&] { pump(second, first); });
  pump(first, second);
}

}  // namespace space
