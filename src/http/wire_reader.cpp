// Beast 1.81 asserts, wrongly, on an empty chunked body that arrives in pieces: a peer could stop the server.
#define BOOST_DISABLE_ASSERTS

#include <boost/beast/http/basic_parser.hpp>
#include <cstring>

#include "base/limits.h"
#include "http/wire.h"

namespace space::http {
namespace {

namespace beast = boost::beast;
using beast::error_code;
using beast::string_view;

Failure ended_early() {
  return fail(Code::unavailable, "the connection was closed in the middle of a message");
}

// Waits until a whole head is buffered, and gives it.
Result<std::string_view> await_head(BufferedStream& stream, Deadline deadline) {
  size_t checked = 0;
  size_t skipped = 0;
  while (true) {
    for (; checked == 0 && stream.buffered().starts_with("\r\n"); skipped += 2) stream.consume(2);
    if (skipped > limits::kHeaderBytes) return fail(Code::invalid, "there are only empty lines");
    const std::string_view bytes = stream.buffered().substr(0, limits::kHeaderBytes);
    if (!bytes.empty() && bytes[0] != '\r' && std::isalpha(static_cast<unsigned char>(bytes[0])) == 0) {
      return fail(Code::invalid, "this is not plain HTTP");
    }
    for (size_t end = bytes.find('\n', checked); end != std::string_view::npos;
         end = bytes.find('\n', checked)) {
      const std::string_view line = bytes.substr(checked, end - checked);
      if (!line.ends_with('\r')) return fail(Code::invalid, "a header line does not end in CRLF");
      if (line.size() == 1) return bytes.substr(0, end + 1);
      if (line[0] == ' ' || line[0] == '\t') return fail(Code::invalid, "a header line is folded");
      checked = end + 1;
    }
    if (bytes.size() == limits::kHeaderBytes) {
      return fail(Code::too_large, "the headers are larger than ", limits::kHeaderBytes, " bytes");
    }
    if (Steady::now() > deadline) return fail(Code::timed_out, "timed out");
    if (!TRY(stream.fill(deadline))) return fail(Code::unavailable, "the connection was closed");
  }
}

Status check_unambiguous(const Head& head) {
  int length_signals = 0;
  int hosts = 0;
  for (const auto& [name, value] : head.headers) {
    const bool is_encoding = beast::iequals(name, "Transfer-Encoding");
    if (is_encoding && (head.is_http_1_0 || !beast::iequals(value, "chunked"))) {
      return fail(Code::invalid, "the only Transfer-Encoding is HTTP/1.1's chunked");
    }
    const bool is_length = beast::iequals(name, "Content-Length");
    if (is_length && !parse_integer<uint64_t>(value)) return fail(Code::invalid, "bad Content-Length");
    if (is_encoding || is_length) ++length_signals;
    if (beast::iequals(name, "Host")) ++hosts;
  }
  if (length_signals > 1) return fail(Code::invalid, "the body's length is given twice");
  if (hosts > 1) return fail(Code::invalid, "Host is given twice");
  return {};
}

template <bool IsRequest>
class Parser final : public Incoming, beast::http::basic_parser<IsRequest> {
 public:
  Parser(BufferedStream& stream, bool has_no_body) : stream_(stream) {
    this->header_limit(limits::kHeaderBytes);
    this->body_limit(std::numeric_limits<uint64_t>::max());
    this->skip(has_no_body);
  }

  Status read_head(Deadline deadline) {
    TRY(parse(TRY(await_head(stream_, deadline))));
    if (!this->is_header_done()) return fail(Code::invalid, "malformed HTTP");
    head_.keep_alive = this->keep_alive();
    if (const auto length = this->content_length()) head_.length = *length;
    return check_unambiguous(head_);
  }

  const Head& head() const override { return head_; }
  const Headers& trailers() const override { return trailers_; }
  bool done() const override { return this->is_done(); }

  Result<size_t> read_some(std::span<char> buffer, Deadline deadline) override {
    if (broken_) return fail(Code::invalid, "malformed HTTP body");
    room_ = buffer;
    while (!done() && room_.size() == buffer.size() && !buffer.empty()) {
      if (!stream_.buffered().empty() && TRY(parse(stream_.buffered()))) continue;
      if (TRY(stream_.fill(deadline))) continue;
      if (!this->need_eof()) return ended_early();
      error_code error;
      this->put_eof(error);
      if (error) return ended_early();
    }
    return buffer.size() - room_.size();
  }

 private:
  // Whether the bytes were enough for a step.
  Result<bool> parse(std::string_view bytes) {
    error_code error;
    stream_.consume(this->put(boost::asio::const_buffer(bytes.data(), bytes.size()), error));
    if (!error) return true;
    if (error == beast::http::error::need_more) return false;
    broken_ = true;
    return fail(Code::invalid, "malformed HTTP: ", error.message());
  }

  size_t take(string_view body) {
    const size_t size = std::min(body.size(), room_.size());
    std::memcpy(room_.data(), body.data(), size);
    room_ = room_.subspan(size);
    return size;
  }

  void on_request_impl(beast::http::verb /*verb*/, string_view method, string_view target, int version,
                       error_code& /*error*/) override {
    head_.method = method;
    head_.target = target;
    head_.is_http_1_0 = version == 10;
  }
  void on_response_impl(int status, string_view /*reason*/, int version, error_code& /*error*/) override {
    head_.status = status;
    head_.is_http_1_0 = version == 10;
  }
  void on_field_impl(beast::http::field /*field*/, string_view name, string_view value,
                     error_code& /*error*/) override {
    (in_body_ ? trailers_ : head_.headers).add(name, value);
  }
  void on_header_impl(error_code& /*error*/) override { in_body_ = true; }
  void on_body_init_impl(const boost::optional<uint64_t>& /*length*/, error_code& /*error*/) override {}
  size_t on_body_impl(string_view body, error_code& /*error*/) override { return take(body); }
  void on_chunk_header_impl(uint64_t /*size*/, string_view /*extensions*/, error_code& /*error*/) override {}
  size_t on_chunk_body_impl(uint64_t /*left*/, string_view body, error_code& /*error*/) override {
    return take(body);
  }
  void on_finish_impl(error_code& /*error*/) override {}

  BufferedStream& stream_;
  Head head_;
  Headers trailers_;
  std::span<char> room_;
  bool in_body_ = false;
  bool broken_ = false;
};

}  // namespace

Result<bool> BufferedStream::fill(Deadline deadline) {
  std::memmove(buffer_.get(), buffer_.get() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  if (end_ == kBufferBytes) return fail(Code::too_large, "a chunk's header or trailer is too large");
  const size_t size = TRY(inner_.read({buffer_.get() + end_, kBufferBytes - end_}, deadline));
  end_ += size;
  return size > 0;
}

Result<size_t> BufferedStream::read(std::span<char> buffer, Deadline deadline) {
  if (buffered().empty()) return inner_.read(buffer, deadline);
  const size_t size = buffered().copy(buffer.data(), buffer.size());
  consume(size);
  return size;
}

Result<std::unique_ptr<Incoming>> Incoming::request(BufferedStream& stream, Deadline deadline) {
  auto parser = std::make_unique<Parser<true>>(stream, false);
  TRY(parser->read_head(deadline));
  return parser;
}

Result<std::unique_ptr<Incoming>> Incoming::response(BufferedStream& stream, std::string_view to_method,
                                                     Deadline deadline) {
  // A proxy waits with no deadline, so an endless run of these would hold its thread for good.
  constexpr int kInterimReplies = 100;
  for (int interim = 0; interim <= kInterimReplies; ++interim) {
    auto parser = std::make_unique<Parser<false>>(stream, to_method == "HEAD");
    TRY(parser->read_head(deadline));
    if (const int status = parser->head().status; status >= 200 || status == 101) return parser;
  }
  return fail(Code::invalid, "the server sent more than ", kInterimReplies, " interim replies");
}

Status Incoming::check_length(size_t limit) const {
  if (!done() && head().length > limit)
    return fail(Code::too_large, "the body is larger than ", limit, " bytes");
  return {};
}

Result<std::string> Incoming::read_rest(size_t limit, Duration patience) {
  TRY(check_length(limit));
  std::string body;
  std::vector<char> buffer(std::clamp<uint64_t>(head().length.value_or(kBufferBytes), 1, kBufferBytes));
  while (const size_t size = TRY(read_some(buffer, after(patience)))) {
    if (size > limit - body.size()) return fail(Code::too_large, "the body is larger than ", limit, " bytes");
    body.append(buffer.data(), size);
  }
  return body;
}

}  // namespace space::http
