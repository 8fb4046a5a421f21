// The pieces that stored formats are made of: little-endian integers, and text behind its length.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

namespace space::storage {

template <std::unsigned_integral Number>
void put_number(std::string& out, Number number) {
  for (size_t i = 0; i < sizeof number; ++i) out += static_cast<char>(number >> (8 * i));
}

inline void put_text(std::string& out, std::string_view text) {
  put_number<uint32_t>(out, text.size());
  out += text;
}

// Past the end it gives empty values and stays failed, so a decoder checks once.
class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  std::string_view bytes(size_t count) {
    failed_ = failed_ || count > rest_.size();
    if (failed_) return {};
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  template <std::unsigned_integral Number>
  Number number() {
    uint64_t value = 0;
    const std::string_view taken = bytes(sizeof(Number));
    for (size_t i = 0; i < taken.size(); ++i) value |= uint64_t{static_cast<uint8_t>(taken[i])} << (8 * i);
    return static_cast<Number>(value);
  }

  std::string_view text() { return bytes(number<uint32_t>()); }
  std::string_view rest() { return bytes(rest_.size()); }

  bool failed() const { return failed_; }
  bool has_more() const { return !failed_ && !rest_.empty(); }

 private:
  std::string_view rest_;
  bool failed_ = false;
};

}  // namespace space::storage
