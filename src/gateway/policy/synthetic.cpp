#include "gateway/policy/synthetic.h"

#include <arpa/inet.h>

#include <cstring>

#include "base/digest.h"

namespace space::gateway {
namespace {

// 240.0.0.0/5, which is reserved and stops short of the broadcast address.
constexpr uint32_t kSyntheticBase = 0xf000'0000;
constexpr uint32_t kSyntheticMask = 0x07ff'ffff;

}  // namespace

bool is_synthetic(const IpAddress& address) {
  return address.is_v4() && (address.v4_number() & ~kSyntheticMask) == kSyntheticBase;
}

IpAddress synthetic_address(const HostName& name, uint32_t attempt) {
  uint32_t hash = 0;
  std::memcpy(&hash, sha256(concat(attempt, ' ', name.text())).data(), sizeof hash);
  return IpAddress::v4(kSyntheticBase | (ntohl(hash) & kSyntheticMask));
}

}  // namespace space::gateway
