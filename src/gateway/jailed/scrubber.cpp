#include "gateway/jailed/scrubber.h"

#include <algorithm>
#include <cstring>

#include "base/digest.h"
#include "base/json.h"
#include "http/message.h"

namespace space::gateway {
namespace {

// Anything shorter turns up in honest data all the time: masking it would corrupt replies, and holding it
// back would stall streams.
constexpr size_t kShortestMatch = 4;

// The characters that depend on the secret alone, when `offset` other bytes of a group come before it.
std::string base64_core(std::string_view secret, size_t offset) {
  const size_t begin = (offset * 8 + 5) / 6;
  const size_t end = (offset + secret.size()) * 8 / 6;
  return to_base64(concat(std::string(offset, '\0'), secret)).substr(begin, end - begin);
}

}  // namespace

void Scrubber::add(std::string_view secret) {
  if (secret.size() < kShortestMatch) return;
  const std::string quoted = encode_json(secret);
  spellings_.insert(spellings_.end(), {std::string(secret), http::percent_encode(secret), to_hex(secret),
                                       quoted.substr(1, quoted.size() - 2)});
  for (size_t offset = 0; offset < 3; ++offset) {
    std::string core = base64_core(secret, offset);
    spellings_.push_back(core);
    std::ranges::replace(core, '+', '-');
    std::ranges::replace(core, '/', '_');
    spellings_.push_back(core);
  }
  // The longest first, so that masking one secret cannot spoil the match of another that contains it.
  std::ranges::sort(spellings_, [](const std::string& a, const std::string& b) {
    return a.size() != b.size() ? a.size() > b.size() : a < b;
  });
  spellings_.erase(std::ranges::unique(spellings_).begin(), spellings_.end());
}

void Scrubber::mask(std::string& text) const {
  char* const end = text.data() + text.size();
  for (const std::string& spelling : spellings_) {
    char* at = text.data();
    while ((at = static_cast<char*>(memmem(at, end - at, spelling.data(), spelling.size()))) != nullptr) {
      at = std::fill_n(at, spelling.size(), '*');
    }
  }
}

std::string Scrubber::scrub(std::string_view text) const {
  std::string masked(text);
  mask(masked);
  return masked;
}

size_t Scrubber::longest_partial_match(std::string_view text) const {
  size_t longest = 0;
  for (const std::string& spelling : spellings_) {
    for (size_t size = std::min(text.size(), spelling.size() - 1); size > longest; --size) {
      if (text.ends_with(std::string_view(spelling).substr(0, size))) longest = size;
    }
  }
  return longest;
}

std::string_view Scrubber::feed(std::string_view bytes) {
  if (empty()) return bytes;
  window_.assign(carried_).append(bytes);
  mask(window_);
  const size_t partial = longest_partial_match(window_);
  const size_t begin = carried_sent_;
  const size_t end = std::max(begin, window_.size() - (partial < kShortestMatch ? 0 : partial));
  carried_ = window_.substr(window_.size() - partial);
  carried_sent_ = partial - (window_.size() - end);
  return std::string_view(window_).substr(begin, end - begin);
}

std::string Scrubber::finish() {
  return std::exchange(carried_, {}).substr(std::exchange(carried_sent_, 0));
}

}  // namespace space::gateway
