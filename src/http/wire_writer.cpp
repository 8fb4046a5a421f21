#include <array>
#include <boost/beast/http/status.hpp>

#include "http/wire.h"

namespace space::http {
namespace {

bool is_token(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char byte) {
    return std::isalnum(byte) != 0 || std::string_view("!#$%&'*+-.^_`|~").contains(static_cast<char>(byte));
  });
}

bool has_control(std::string_view text) {
  return std::ranges::any_of(text,
                             [](unsigned char byte) { return (byte < ' ' && byte != '\t') || byte == 127; });
}

Result<std::string> format_head(std::string head, const Headers& headers) {
  for (const auto& [name, value] : headers) {
    if (!is_token(name) || has_control(value)) {
      return fail(Code::invalid, "the header '", printable(name), "' holds a character that HTTP forbids");
    }
    head.append("\r\n").append(name).append(": ").append(value);
  }
  head += "\r\n\r\n";
  return head;
}

}  // namespace

Result<std::string> format_request_head(std::string_view method, std::string_view target,
                                        const Headers& headers) {
  if (!is_token(method) || target.empty() || has_control(target) ||
      target.find_first_of(" \t") != std::string_view::npos) {
    return fail(Code::invalid, "the request's method or target holds a character that HTTP forbids");
  }
  return format_head(concat(method, ' ', target, " HTTP/1.1"), headers);
}

Result<std::string> format_response_head(int status, const Headers& headers) {
  const auto reason = boost::beast::http::obsolete_reason(boost::beast::http::int_to_status(status));
  return format_head(concat("HTTP/1.1 ", status, ' ', reason), headers);
}

Result<BodyWriter> BodyWriter::announce(Stream& stream, Headers& headers) {
  headers.remove("Transfer-Encoding");
  const auto announced = headers.get("Content-Length");
  if (!announced) {
    headers.add("Transfer-Encoding", "chunked");
    return BodyWriter(stream, Framing::chunked);
  }
  const auto length = parse_integer<uint64_t>(*announced);
  if (!length) return fail(Code::invalid, "bad Content-Length");
  headers.set("Content-Length", concat(*length));
  BodyWriter writer(stream, Framing::counted);
  writer.left_ = *length;
  return writer;
}

Status BodyWriter::write(std::string_view bytes, Deadline deadline) {
  if (bytes.empty() || framing_ == Framing::dropped) return {};
  if (framing_ == Framing::chunked) {
    std::array<char, 16> digits{};
    const char* end = std::to_chars(digits.begin(), digits.end(), bytes.size(), 16).ptr;
    std::string chunk;
    chunk.reserve(digits.size() + bytes.size() + 4);
    chunk.append(std::string_view(digits.data(), end)).append("\r\n").append(bytes).append("\r\n");
    return stream_->write(chunk, deadline);
  }
  if (framing_ == Framing::counted) {
    if (bytes.size() > left_) return fail(Code::conflict, "the body is longer than was announced");
    left_ -= bytes.size();
  }
  return stream_->write(bytes, deadline);
}

Status BodyWriter::end(Deadline deadline, const Headers& trailers) {
  if (left_ > 0) return fail(Code::conflict, "the body is shorter than was announced");
  if (framing_ == Framing::until_close) stream_->close_write();
  if (std::exchange(framing_, Framing::dropped) != Framing::chunked) return {};
  return stream_->write(TRY(format_head("0", trailers)), deadline);
}

Status write_message(Stream& stream, std::string head, std::string_view body, Duration patience) {
  head += body.substr(0, kBufferBytes);
  TRY(stream.write(head, after(patience)));
  for (size_t sent = kBufferBytes; sent < body.size(); sent += kBufferBytes) {
    TRY(stream.write(body.substr(sent, kBufferBytes), after(patience)));
  }
  return {};
}

}  // namespace space::http
