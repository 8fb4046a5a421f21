// Input and output block the calling thread, and every wait has a deadline. A slow peer therefore holds
// one thread and one buffer, and nobody else waits for it.
#pragma once

#include <functional>
#include <span>
#include <string_view>

#include "base/clock.h"

namespace space {

using ByteSink = std::function<Status(std::string_view bytes)>;
// Fills the buffer with the next bytes, and gives 0 at their end.
using ByteSource = std::function<Result<size_t>(std::span<char>)>;

// One thread may read while another writes, and any thread may abort.
class Stream {
 public:
  virtual ~Stream() = default;

  // At least one byte, or 0 at the end. After timed_out the stream is still usable.
  virtual Result<size_t> read(std::span<char> buffer, Deadline deadline) = 0;
  // All of the bytes.
  virtual Status write(std::string_view bytes, Deadline deadline) = 0;
  // Tells the peer that nothing more will come; reading goes on.
  virtual void close_write() = 0;
  // Ends both directions and wakes the threads that wait on it.
  virtual void abort() = 0;
  // Whether the peer has closed its side. Never waits.
  virtual bool peer_closed() const = 0;
};

// Fails with unavailable if the stream ends first.
Status read_exactly(Stream& stream, std::span<char> buffer, Deadline deadline);

// Copies both ways, passing on half-closes, until both have ended or one fails.
void relay(Stream& first, Stream& second);

}  // namespace space
