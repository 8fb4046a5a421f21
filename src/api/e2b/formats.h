// Bytes that come in pieces. What an upload is wrapped in is read piece by piece, and fails if it is cut
// short.
#pragma once

#include <bit>
#include <string>
#include <string_view>
#include <utility>

#include "api/bodies.h"

namespace space::api::e2b {

ByteSource gunzip(ByteSource compressed);

// multipart/form-data.
class Multipart {
 public:
  struct Part {
    std::string name;
    std::string filename;  // Whole, with its slashes.
  };

  static Result<Multipart> open(std::string_view content_type, ByteSource body);

  // Skips what is left of the part before. Nothing, after the last.
  Result<std::optional<Part>> next();
  // The present part's bytes, as a ByteSource gives them.
  Result<size_t> read(std::span<char> buffer);

 private:
  Multipart(std::string delimiter, ByteSource body)
      : delimiter_(std::move(delimiter)), body_(std::move(body)) {}
  std::string_view unread() const { return std::string_view(buffer_).substr(consumed_); }
  Status fill();

  std::string delimiter_;
  ByteSource body_;
  std::string buffer_ = "\r\n";  // So that the first delimiter looks like the others.
  size_t consumed_ = 0;
};

// Older clients decode each piece of output alone, so a UTF-8 character must not lie across two.
class WholeCharacters {
 public:
  // All that has come so far, less a last character that is not complete.
  std::string add(std::string_view bytes) {
    std::string ready = flush().append(bytes);
    for (size_t back = 1; back <= 3 && back <= ready.size(); ++back) {
      const auto length =
          static_cast<size_t>(std::countl_one(static_cast<unsigned char>(ready[ready.size() - back])));
      if (length == 1) continue;  // Not a character's first byte.
      if (length > back && length <= 4) held_ = ready.substr(ready.size() - back);
      break;
    }
    ready.resize(ready.size() - held_.size());
    return ready;
  }

  std::string flush() { return std::exchange(held_, {}); }

 private:
  std::string held_;
};

}  // namespace space::api::e2b
