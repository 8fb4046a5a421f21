#include "cli/doctor.h"

#include <gmock/gmock.h>

namespace space::cli {
namespace {

Upgrades up_to_date(std::string runtime) {
  const runtime::Fingerprint host{
      .runtime = std::move(runtime), .vmm_version = "10.0.2", .host_kernel = "6.8.0-99-generic"};
  return {.last_served = host,
          .installed = host,
          .kernels = {"6.5.0-9-generic", "6.8.0-110-generic"},
          .qemu_candidate = "10.0.7"};
}

TEST(DoctorUpgrades, RoutineOnesCostNothing) {
  EXPECT_THAT(warnings_of(up_to_date("qemu-kvm")), ::testing::IsEmpty());
  Upgrades emulated = up_to_date("emulated");
  emulated.kernels.emplace_back("7.0.0");
  EXPECT_THAT(warnings_of(emulated), ::testing::IsEmpty());
}

TEST(DoctorUpgrades, EachThatCostsMemoryIsNamed) {
  Upgrades upgrades = up_to_date("qemu-kvm");
  upgrades.last_served->vmm_version = "9.2.0";
  upgrades.kernels.emplace_back("6.11.0-1-generic");
  upgrades.qemu_candidate = "10.1.0";
  EXPECT_THAT(warnings_of(upgrades),
              ::testing::ElementsAre(::testing::ContainsRegex("next start.*QEMU 9.2.0"),
                                     ::testing::ContainsRegex("a reboot.*6.11.0-1-generic"),
                                     ::testing::ContainsRegex("10.1.0.*apt-mark hold")));
}

}  // namespace
}  // namespace space::cli
