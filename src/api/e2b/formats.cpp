#include "api/e2b/formats.h"

#include <zlib.h>

#include <boost/algorithm/string/replace.hpp>

namespace space::api::e2b {
namespace {

constexpr size_t kInputPieceBytes = 64 * kKiB;
constexpr size_t kBoundaryBytes = 200;
constexpr std::string_view kBlankLine = "\r\n\r\n";

class Inflater {
 public:
  explicit Inflater(ByteSource compressed) : compressed_(std::move(compressed)) {
    constexpr int kWithGzipHeader = 16;
    if (inflateInit2(&state_, MAX_WBITS + kWithGzipHeader) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&state_); }

  Result<size_t> read(std::span<char> buffer) {
    state_.next_out = reinterpret_cast<Bytef*>(buffer.data());
    state_.avail_out = buffer.size();
    while (state_.avail_out == buffer.size()) {
      if (state_.avail_in == 0) {
        state_.next_in = reinterpret_cast<Bytef*>(input_.data());
        state_.avail_in = TRY(compressed_(input_));
        if (state_.avail_in == 0 && is_whole_) return 0;
      }
      if (is_whole_) inflateReset(&state_);  // Another member follows.
      const int outcome = inflate(&state_, Z_NO_FLUSH);
      if (outcome != Z_OK && outcome != Z_STREAM_END)
        return fail(Code::invalid, "the body is not gzip, or is cut short");
      is_whole_ = outcome == Z_STREAM_END;
    }
    return buffer.size() - state_.avail_out;
  }

 private:
  ByteSource compressed_;
  z_stream state_{};
  std::vector<char> input_ = std::vector<char>(kInputPieceBytes);
  bool is_whole_ = false;
};

// The parameters of a header such as `form-data; name="file"`.
std::map<std::string, std::string> parameters_of(std::string_view header) {
  std::map<std::string, std::string> parameters;
  for (size_t at = header.find(';'); at < header.size(); at = header.find(';', at)) {
    const size_t equals = header.find('=', at);
    if (equals == std::string_view::npos) break;
    std::string& value = parameters[to_lower(trim(header.substr(at + 1, equals - at - 1)))];
    at = equals + 1;
    if (!header.substr(at).starts_with('"')) {
      value = trim(header.substr(at, header.find(';', at) - at));
      continue;
    }
    for (++at; at < header.size() && header[at] != '"'; ++at) {
      // Browsers leave a backslash as it is, so it escapes only these two.
      if (header.substr(at).starts_with(R"(\\)") || header.substr(at).starts_with(R"(\")")) ++at;
      value += header[at];
    }
  }
  return parameters;
}

Multipart::Part part_of(std::string_view headers) {
  for (const std::string_view line : split(headers, '\n')) {
    if (!to_lower(line).starts_with("content-disposition:")) continue;
    auto parameters = parameters_of(line);
    // HTML's own escapes, which are the only ones.
    for (const auto& [escape, text] :
         {std::pair("%22", "\""), std::pair("%0A", "\n"), std::pair("%0D", "\r")})
      boost::replace_all(parameters["filename"], escape, text);
    return {parameters["name"], parameters["filename"]};
  }
  return {};
}

}  // namespace

ByteSource gunzip(ByteSource compressed) {
  return [inflater = std::make_shared<Inflater>(std::move(compressed))](std::span<char> buffer) {
    return inflater->read(buffer);
  };
}

Result<Multipart> Multipart::open(std::string_view content_type, ByteSource body) {
  const std::string boundary = parameters_of(content_type)["boundary"];
  if (boundary.empty() || boundary.size() > kBoundaryBytes)
    return fail(Code::invalid, "a multipart body needs a boundary of at most ", kBoundaryBytes, " bytes");
  return Multipart(concat("\r\n--", boundary), std::move(body));
}

Status Multipart::fill() {
  buffer_.erase(0, std::exchange(consumed_, 0));
  std::array<char, kInputPieceBytes> piece;
  const size_t size = TRY(body_(piece));
  if (size == 0) return fail(Code::invalid, "the multipart body is cut short");
  buffer_.append(piece.data(), size);
  return {};
}

Result<size_t> Multipart::read(std::span<char> buffer) {
  while (true) {
    const std::string_view window = unread().substr(0, buffer.size() + delimiter_.size());
    const size_t found = window.find(delimiter_);
    // The window's end may be the start of a delimiter.
    const size_t certain =
        found != std::string_view::npos ? found : window.size() - std::min(window.size(), delimiter_.size());
    if (certain > 0 || found == 0) {
      consumed_ += window.copy(buffer.data(), certain);
      return certain;
    }
    TRY(fill());
  }
}

Result<std::optional<Multipart::Part>> Multipart::next() {
  std::array<char, 4 * kKiB> skipped;
  while (TRY(read(skipped)) > 0) {
  }
  consumed_ += delimiter_.size();
  while (!unread().starts_with("--")) {
    if (const size_t end = unread().substr(0, limits::kHeaderBytes).find(kBlankLine);
        end != std::string_view::npos) {
      Part part = part_of(unread().substr(0, end));
      consumed_ += end + kBlankLine.size();
      return part;
    }
    if (unread().size() >= limits::kHeaderBytes)
      return fail(Code::too_large, "a part's headers are too long");
    TRY(fill());
  }
  // Reading to the end lets the connection serve another request.
  while (TRY(body_(skipped)) > 0) {
  }
  return std::nullopt;
}

}  // namespace space::api::e2b
