// What the drivers ask about this host, and tell all its guests.
#pragma once

#include <compare>
#include <string>

#include "protocol/network.h"
#include "runtime/runtime.h"

namespace space::runtime {

struct Version {
  int major = 0;
  int minor = 0;
  int patch = 0;

  // The first "1.2.3" or "v1.2.3" among the words of `text`.
  static Result<Version> find_in(std::string_view text);
  static Result<Version> of_program(const fs::path& program);
  std::string to_string() const;
  auto operator<=>(const Version&) const = default;
};

// The value of the first line of /proc/cpuinfo's text that has this key.
std::string_view cpu_field(std::string_view cpuinfo, std::string_view key);

// An openable /dev/kvm proves nothing, so this wants the processor's flag as well.
Status check_kvm();

Result<Fingerprint> make_fingerprint(std::string_view runtime, std::string version);

// As "06:00:00:00:01:02".
std::string mac_text(const protocol::MacAddress& mac);

// What every guest's kernel is told.
inline constexpr std::string_view kKernelArguments =
    "console=ttyS0 quiet panic=-1 pci=off nowatchdog no_timer_check tsc=reliable cryptomgr.notests "
    "random.trust_cpu=on rcupdate.rcu_cpu_stall_suppress=1 i8042.noaux i8042.nokbd swiotlb=noforce";

}  // namespace space::runtime
