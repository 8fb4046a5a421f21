// An agent's replies, which root in the guest can forge: as frames, and as the message of one.
#include "protocol/channel.h"
#include "protocol/messages.h"

using namespace space;
using namespace space::protocol;

namespace {

template <typename... Reply>
void decode_as(const Frame& frame) {
  ((std::ignore = Channel::decode<Reply>(frame)), ...);
}

void decode_every_reply(const Frame& frame) {
  decode_as<Greeting, Usage, Process, Exit, FileEntry, std::vector<FileEntry>, FileEvent, Changes, Error>(
      frame);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  // Small enough that the socket's buffer does not fill.
  const std::string_view bytes(reinterpret_cast<const char*>(data), std::min<size_t>(size, 16384));
  decode_every_reply({.kind = FrameKind::message, .bytes = bytes});

  auto [host, agent] = Socket::pair().value();
  std::ignore = agent.write(bytes, kNever);
  agent.close_write();
  Channel channel(std::move(host));
  while (!channel.broken()) {
    if (const Result<Frame> frame = channel.receive(kNever)) decode_every_reply(*frame);
  }
  return 0;
}
