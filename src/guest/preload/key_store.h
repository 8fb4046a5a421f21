// Makes a Java trust store. It allocates nothing and cannot throw, as the preloaded library has no C++
// runtime.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace space::guest {

// Cuts a DER value of this tag off the front of `bytes`, and gives its contents. Empty if there is none.
inline std::string_view take_der(std::string_view& bytes, char tag) {
  if (bytes.size() < 2 || bytes[0] != tag) return {};
  size_t size = static_cast<uint8_t>(bytes[1]);
  size_t head = 2;
  if (size >= 0x80) {
    head += size - 0x80;
    if (head > 5 || head > bytes.size()) return {};
    size = 0;
    for (size_t i = 2; i < head; ++i) size = size << 8 | static_cast<uint8_t>(bytes[i]);
  }
  if (size > bytes.size() - head) return {};
  const std::string_view contents(bytes.data() + head, size);
  bytes.remove_prefix(head + size);
  return contents;
}

inline constexpr char kDerBits = 0x03;
inline constexpr char kDerOctets = 0x04;
inline constexpr char kDerSequence = 0x30;
inline constexpr char kDerFirstField = static_cast<char>(0xa0);

// Cuts `bytes` off after the next certificate, and gives that, or nothing. Both of Java's formats hold them
// in the clear, so their shape finds them: what is signed, the algorithm and the signature.
inline std::string_view take_certificate(std::string_view& bytes) {
  for (; !bytes.empty(); bytes.remove_prefix(1)) {
    std::string_view rest = bytes;
    std::string_view parts = take_der(rest, kDerSequence);
    if (take_der(parts, kDerSequence).empty() || take_der(parts, kDerSequence).empty() ||
        take_der(parts, kDerBits).empty() || !parts.empty()) {
      continue;
    }
    const std::string_view certificate(bytes.data(), bytes.size() - rest.size());
    bytes = rest;
    return certificate;
  }
  return {};
}

// PKCS #12 with no MAC, which Java 8 and later load under any password. It is written from its end, so that
// each length is known.
class TrustStore {
 public:
  explicit TrustStore(std::span<char> room) : room_(room) {}

  // Adds all the certificates in `bytes`, and counts them.
  size_t add_all(std::string_view bytes) {
    for (size_t count = 0;; ++count) {
      const std::string_view certificate = take_certificate(bytes);
      if (certificate.empty()) return count;
      add(certificate);
    }
  }

  // Empty if there was too little room.
  std::string_view finish() {
    using namespace std::string_view_literals;
    constexpr auto kData = "\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x07\x01"sv;
    constexpr auto kVersion = "\x02\x01\x03"sv;
    for (int level = 0; level < 2; ++level) {
      wrap(kDerSequence, 0);
      wrap_typed(kData, 0);
    }
    prepend(kVersion);
    wrap(kDerSequence, 0);
    return is_full_ ? std::string_view() : std::string_view(room_.data() + room_.size() - size_, size_);
  }

 private:
  void add(std::string_view certificate) {
    using namespace std::string_view_literals;
    // Java's own attribute 2.16.840.1.113894.746875.1.1, which says that it is trusted for any use.
    constexpr auto kTrusted =
        "\x31\x18\x30\x16\x06\x0c\x60\x86\x48\x01\x86\xf9\x66\xad\xca\x7b\x01\x01\x31\x06\x06\x04\x55\x1d\x25\x00"sv;
    constexpr auto kX509 = "\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01"sv;
    constexpr auto kCertificateBag = "\x06\x0b\x2a\x86\x48\x86\xf7\x0d\x01\x0c\x0a\x01\x03"sv;
    const size_t bag_end = size_;
    prepend(kTrusted);
    const size_t value_end = size_;
    prepend(certificate);
    wrap_typed(kX509, value_end);
    wrap(kDerFirstField, value_end);
    prepend(kCertificateBag);
    wrap(kDerSequence, bag_end);
  }

  void prepend(std::string_view bytes) {
    is_full_ |= bytes.size() > room_.size() - size_;
    if (is_full_) return;
    size_ += bytes.size();
    std::memcpy(room_.data() + room_.size() - size_, bytes.data(), bytes.size());
  }

  void prepend_byte(size_t value) {
    const auto byte = static_cast<char>(value);
    prepend({&byte, 1});
  }

  // Makes one value of all that was written since the store had the size `end`.
  void wrap(char tag, size_t end) {
    const size_t size = size_ - end;
    size_t digits = 0;
    for (size_t rest = size; size >= 0x80 && rest != 0; rest >>= 8, ++digits) prepend_byte(rest);
    prepend_byte(digits == 0 ? size : 0x80 + digits);
    prepend({&tag, 1});
  }

  // SEQUENCE { type, [0] { OCTET STRING } }
  void wrap_typed(std::string_view type, size_t end) {
    wrap(kDerOctets, end);
    wrap(kDerFirstField, end);
    prepend(type);
    wrap(kDerSequence, end);
  }

  std::span<char> room_;
  size_t size_ = 0;
  bool is_full_ = false;
};

}  // namespace space::guest
