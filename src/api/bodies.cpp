#include "api/bodies.h"

namespace space::api {
namespace {

using protocol::FrameKind;

constexpr size_t kPieceBytes = 256 * kKiB;
// The guest may have to write back much of its page cache before it answers.
constexpr Duration kFinishTime = 5min;

}  // namespace

ByteSource source_of(std::string_view bytes) {
  return [bytes](std::span<char> buffer) mutable -> Result<size_t> {
    const size_t size = bytes.copy(buffer.data(), buffer.size());
    bytes.remove_prefix(size);
    return size;
  };
}

ByteSource body_of(http::Exchange& exchange) {
  return [&exchange](std::span<char> buffer) { return exchange.read_some(buffer); };
}

Result<Uploaded> upload(protocol::AgentClient::Dialogue call, const ByteSource& source) {
  protocol::Channel& channel = call.channel();
  TRY(channel.receive_message<protocol::Nothing>(after(limits::kAgentCallTime)));
  Uploaded done;
  const auto buffer = std::make_unique_for_overwrite<std::array<char, kPieceBytes>>();
  while (true) {
    const size_t size = TRY(source(*buffer));
    const protocol::Frame frame{.kind = size == 0 ? FrameKind::end : FrameKind::data,
                                .bytes = {buffer->data(), size}};
    if (Status sent = channel.send(frame, after(limits::kAgentCallTime)); !sent) {
      // The agent says why before it hangs up.
      TRY(channel.receive(after(1s)));
      return Failure(sent.error());
    }
    if (size == 0) break;
    done.bytes += size;
  }
  done.entry = TRY(channel.receive_message<protocol::FileEntry>(after(kFinishTime)));
  call.finish();
  return done;
}

Status download(protocol::AgentClient::Dialogue call, http::Exchange& exchange,
                std::string_view content_type) {
  return download(std::move(call), exchange,
                  [&](const protocol::FileEntry&, bool) { return download_head(content_type); });
}

http::Response download_head(std::string_view content_type) {
  return {.headers = {{"Content-Type", std::string(content_type)}, {"X-Content-Type-Options", "nosniff"}}};
}

Status download(protocol::AgentClient::Dialogue call, http::Exchange& exchange,
                const DescribeDownload& describe) {
  protocol::Channel& channel = call.channel();
  const auto entry = TRY(channel.receive_message<protocol::FileEntry>(after(limits::kAgentCallTime)));
  protocol::Frame frame = TRY(channel.receive(after(limits::kAgentCallTime)));
  const http::Response head = describe(entry, frame.kind == FrameKind::end);
  TRY(exchange.begin_reply(head.status, head.headers));
  if (exchange.request().method == "HEAD") return exchange.end_reply();
  while (frame.kind == FrameKind::data) {
    TRY(exchange.write(frame.bytes));
    frame = TRY(channel.receive(after(limits::kAgentCallTime)));
  }
  if (frame.kind != FrameKind::end) return fail(Code::internal, "the guest sent an unexpected frame");
  call.finish();
  return exchange.end_reply();
}

size_t parsed_size_of(std::string_view text) {
  constexpr size_t kCopiesOfText = 3;
  constexpr size_t kValueBytes = 96;
  constexpr size_t kObjectBytes = 256;
  size_t bytes = kCopiesOfText * text.size();
  bool is_quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') is_quoted = !is_quoted;
    if (is_quoted && c == '\\') ++at;
    if (is_quoted) continue;
    if (c == ',' || c == ':' || c == '[') bytes += kValueBytes;
    if (c == '{') bytes += kObjectBytes;
  }
  return bytes;
}

Result<json::value> parse_body(http::Exchange& exchange, std::string_view text, http::Shares::Part& memory) {
  memory = TRY(exchange.reserve(http::Memory::parsed, parsed_size_of(text)));
  return parse_json(text);
}

}  // namespace space::api
