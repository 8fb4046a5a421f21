// Many streams over one packet socket, for a guest that has no network link of its agent's own. Each stream
// is a local socket at either end, and has its own flow control, so a stuck one holds up no other.
//
// A packet is a kind byte, a 64-bit little-endian number, and for data the bytes. The number is the stream's,
// which only the host opens. A restored guest gets a new link, and the first packet on it ends all its
// streams.
#pragma once

#include <deque>
#include <functional>
#include <map>

#include "base/socket.h"

namespace space::protocol {

// gVisor restores a socket of the host's only as a standard descriptor.
inline constexpr int kGuestLinkDescriptor = STDIN_FILENO;
inline constexpr size_t kLinkPacketBytes = 128 << 10;
// What a stream may have on its way, and so the most that a hostile peer can make this end keep for it.
inline constexpr size_t kStreamWindowBytes = 512 << 10;

enum class LinkPacket : uint8_t { hello = 1, open, data, credit, end, close, short_of_memory };

// Safe from any thread. The number is how many bytes the guest must free. A full link loses it.
void tell_short_of_memory(int link, uint64_t bytes);

class Multiplexer {
 public:
  struct Guest {
    std::function<void(Socket)> serve;
    std::function<void(uint64_t)> free_memory;
  };

  // Each returns only when the link fails. The host opens a stream for each connection to `listener`.
  static Status run_host(int link, int listener, uint64_t first_stream);
  static Status run_guest(int link, Guest guest);

 private:
  struct Stream {
    Fd socket;
    std::deque<std::string> arrived;  // Not yet written to the socket.
    size_t arrived_bytes = 0;
    size_t written = 0;  // Since the last credit was given.
    size_t credit = kStreamWindowBytes;
    bool is_queued = false;
    bool is_readable = false;
    bool has_hung_up = false;
    bool is_deaf = false;  // The socket takes nothing more.
    bool has_dropped = false;
    bool sent_end = false;
    bool got_end = false;
    bool got_close = false;
    // Each shutdown wakes this end's own watch, so a repeated one would never let it rest.
    bool passed_end = false;
    bool passed_close = false;
  };

  explicit Multiplexer(int link) : link_(link) {}

  Status run();
  Status watch(int descriptor, uint64_t tag, uint32_t events, int operation);
  Status add(uint64_t id, Fd socket);
  void queue(uint64_t id, Stream& stream);
  Status accept();
  Status receive();
  void take(LinkPacket kind, uint64_t id, std::string_view bytes);
  // Gives how many of them its socket took.
  static size_t pass_on(Stream& stream, std::string_view bytes);
  static void deliver(Stream& stream);
  // Sends at most one packet for it.
  Status serve(uint64_t id);
  Status send(LinkPacket kind, uint64_t number, size_t bytes = 0);
  Status flush();

  int link_;
  int listener_ = -1;
  Guest guest_;
  Fd epoll_;
  std::map<uint64_t, Stream> streams_;
  std::deque<uint64_t> ready_;
  uint64_t next_id_ = 0;
  bool has_callers_ = false;
  bool awaits_room_ = false;
  // Not initialised, so that the pages which are never used stay out of snapshots.
  std::unique_ptr<char[]> incoming_;  // NOLINT(modernize-avoid-c-arrays)
  std::unique_ptr<char[]> outgoing_;  // NOLINT(modernize-avoid-c-arrays)
  size_t unsent_bytes_ = 0;
};

}  // namespace space::protocol
