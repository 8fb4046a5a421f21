// Every guest has the same addresses, so a snapshot restores anywhere unchanged. They live in the
// sandbox's own network namespace, which has no route to any other. Snapshots depend on these values.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace space::protocol {

using MacAddress = std::array<uint8_t, 6>;

struct Link {
  std::string_view tap;
  std::string_view host_address;
  std::string_view guest_address;
  MacAddress host_mac;
  MacAddress guest_mac;
  int mtu;
};

inline constexpr int kLinkPrefixLength = 30;

// The workload's eth0. The host's end is its default route and its resolver.
inline constexpr Link kWorkloadLink{"workload",         "169.254.100.1",    "169.254.100.2",
                                    {6, 0, 0, 0, 1, 1}, {6, 0, 0, 0, 1, 2}, 1500};

// The agent's, in a network namespace of its own inside the guest.
inline constexpr Link kAgentLink{
    "agent", "169.254.101.1", "169.254.101.2", {6, 0, 0, 0, 2, 1}, {6, 0, 0, 0, 2, 2}, 1500};

inline constexpr uint16_t kAgentPort = 1024;

}  // namespace space::protocol
