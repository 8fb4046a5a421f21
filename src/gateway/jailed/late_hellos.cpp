#include "gateway/jailed/late_hellos.h"

#include <algorithm>

#include "base/limits.h"
#include "gateway/jailed/disguise.h"
#include "gateway/jailed/sniffer.h"

namespace space::gateway {
namespace {

constexpr char kFirstRecordType = 0x14;
constexpr char kLastRecordType = 0x18;
constexpr size_t kLongestHello = 256 * kKiB;  // Twice what its fields can hold.
constexpr size_t kHelloRandomBytes = 32;
constexpr size_t kLongestSessionId = 32;
constexpr size_t kNameFramingBytes = 5;
constexpr size_t kLongestServerName = 255;
// Only a stream that was made to tire the gateway comes near these.
constexpr size_t kMostCandidates = 256;
constexpr size_t kMostStepsPerByte = 16;

size_t number_in(std::string_view bytes) {
  size_t number = 0;
  for (const char c : bytes) number = number << 8 | static_cast<uint8_t>(c);
  return number;
}

std::string_view take_front(std::string_view& from, size_t most) {
  const std::string_view front = from.substr(0, most);
  from.remove_prefix(front.size());
  return front;
}

}  // namespace

Status LateHellos::feed(std::string_view bytes) {
  size_t steps_left = kMostStepsPerByte * (bytes.size() + kMostCandidates);
  const auto follow = [&](Candidate& candidate, std::string_view rest) -> Status {
    for (; !rest.empty() && !candidate.is_over() && steps_left > 0; --steps_left)
      TRY(candidate.step(rest, judge_));
    return {};
  };
  for (Candidate& candidate : candidates_) TRY(follow(candidate, bytes));
  std::erase_if(candidates_, std::mem_fn(&Candidate::is_over));
  for (size_t at = bytes.find(kHandshakeType); at != std::string_view::npos;
       at = bytes.find(kHandshakeType, at + 1)) {
    // This only saves time. The sixth byte is the type of the first message.
    if (at + kRecordHeadBytes < bytes.size() && bytes[at + kRecordHeadBytes] != 1) continue;
    Candidate candidate;
    TRY(follow(candidate, bytes.substr(at)));
    if (!candidate.is_over()) candidates_.push_back(std::move(candidate));
  }
  if (steps_left > 0 && candidates_.size() <= kMostCandidates) return {};
  candidates_.clear();
  return judge_(std::nullopt);
}

Status LateHellos::Candidate::step(std::string_view& bytes, const Judge& judge) {
  if (record_left_ == 0) {
    record_head_ += take_front(bytes, kRecordHeadBytes - record_head_.size());
    if (record_head_.size() == kRecordHeadBytes) on_record_head();
    return {};
  }
  const size_t wanted = gap_ > 0 ? gap_ : size_ - value_.size();
  const std::string_view taken =
      take_front(bytes, in_handshake_ ? std::min(wanted, record_left_) : record_left_);
  record_left_ -= taken.size();
  if (!in_handshake_) return {};
  if (gap_ > 0) {
    gap_ -= taken.size();
    return {};
  }
  value_ += taken;
  if (value_.size() < size_) return {};
  return on_field(std::exchange(value_, {}), judge);
}

// Some servers skip warnings and empty records between the parts of a hello, and take any version below 16.
void LateHellos::Candidate::on_record_head() {
  const std::string head = std::exchange(record_head_, {});
  record_left_ = number_in(head.substr(3));
  in_handshake_ = head[0] == kHandshakeType;
  const bool is_record =
      head[0] >= kFirstRecordType && head[0] <= kLastRecordType && static_cast<uint8_t>(head[1]) < 16;
  // What follows an empty first record has a candidate of its own.
  if (!is_record || (field_ == Field::type && record_left_ == 0)) field_ = Field::none;
}

Status LateHellos::Candidate::on_field(std::string_view value, const Judge& judge) {
  const size_t number = number_in(value);
  switch (std::exchange(field_, Field::none)) {
    case Field::type:
      if (number == 1) expect(Field::length, 0, 3);
      break;
    case Field::length:
      message_left_ = number;
      if (number <= kLongestHello) expect(Field::version, 0, 2);
      break;
    case Field::version:
      has_usual_version_ = number >= 0x0300 && number <= 0x0304;
      expect(Field::session, kHelloRandomBytes, 1);
      break;
    case Field::session:
      if (number <= kLongestSessionId) expect(Field::ciphers, number, 2);
      break;
    case Field::ciphers:
      if (number > 0 && number % 2 == 0) expect(Field::methods, number, 1);
      break;
    case Field::methods:
      if (number > 0) expect(Field::extensions, number, 2);
      break;
    case Field::extensions:
      // Some servers overlook an odd version, and some a wrong length. With both, this is other data.
      if (has_usual_version_ || number == message_left_) expect(Field::extension, 0, 4);
      break;
    case Field::extension: {
      const size_t type = number_in(value.substr(0, 2));
      const size_t size = number_in(value.substr(2));
      if (size > message_left_) break;
      const bool is_name = type == 0 && size > kNameFramingBytes;
      if (is_name && size <= kNameFramingBytes + kLongestServerName) {
        expect(Field::name, 0, size);
        break;
      }
      expect(Field::extension, size, 4);
      if (is_name || std::ranges::count(kEncryptedNameExtensions, type) != 0) return judge(std::nullopt);
      break;
    }
    case Field::name:
      expect(Field::extension, 0, 4);
      return judge(only_server_name(value));
    case Field::none:
      break;
  }
  return {};
}

void LateHellos::Candidate::expect(Field field, size_t gap, size_t size) {
  if (gap + size > message_left_) return;
  message_left_ -= gap + size;
  field_ = field;
  gap_ = gap;
  size_ = size;
}

}  // namespace space::gateway
