#include <gtest/gtest.h>

#include "cli/doctor.h"

namespace space::cli {
namespace {

TEST(DoctorStarts, AdvisesOnlyAKernelThatWaitsAndHasNoRemedy) {
  constexpr std::string_view kPlain = "cgroup2 /sys/fs/cgroup cgroup2 rw,nsdelegate 0 0\n";
  EXPECT_TRUE(kvm_waits_for_cgroups("6.8.0-110-generic", kPlain, "N\n"));
  EXPECT_TRUE(kvm_waits_for_cgroups("6.1.0-37-amd64", kPlain, "Y\n"));
  EXPECT_FALSE(kvm_waits_for_cgroups("5.15.0-9", kPlain, "N\n"));
  EXPECT_FALSE(kvm_waits_for_cgroups("6.12.122+deb12-cloud-amd64", kPlain, "N\n"));
  EXPECT_FALSE(kvm_waits_for_cgroups("6.8.0-110-generic", kPlain, "never\n"));
  EXPECT_FALSE(kvm_waits_for_cgroups("6.8.0-110-generic",
                                     "cgroup2 /sys/fs/cgroup cgroup2 rw,favordynmods 0 0\n", "N\n"));
}

}  // namespace
}  // namespace space::cli
