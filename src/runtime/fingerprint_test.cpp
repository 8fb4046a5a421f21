#include <gtest/gtest.h>

#include "base/json.h"
#include "runtime/runtime.h"

namespace space::runtime {
namespace {

Fingerprint kvm_host() {
  return {.runtime = "firecracker",
          .vmm_version = "1.16.1",
          .cpu = "GenuineIntel-6-85-0123456789abcdef",
          .cpu_flags = "fpu sse2 invpcid_single avx2 rtm",
          .host_kernel = "6.1.0-31-amd64"};
}

// Why memory of `saved` does not restore on that host with one field changed.
std::string refusal(std::string Fingerprint::* field, std::string value,
                    const Fingerprint& saved = kvm_host()) {
  Fingerprint here = saved;
  if (field == &Fingerprint::cpu_flags) here.cpu = "GenuineIntel-6-85-fedcba9876543210";
  here.*field = std::move(value);
  const Status restorable = check_restorable(saved, here);
  return restorable ? "" : restorable.error().message;
}

TEST(Restorable, RoutineUpdatesDoNotMatter) {
  EXPECT_EQ(refusal(&Fingerprint::host_kernel, "6.1.0-32-amd64"), "");
  EXPECT_EQ(refusal(&Fingerprint::host_kernel, "6.1-custom"), "");
  EXPECT_EQ(refusal(&Fingerprint::vmm_version, "1.16.12"), "");
  EXPECT_EQ(refusal(&Fingerprint::cpu_flags, "fpu sse2 invpcid_single md_clear avx2 rtm"), "");
  EXPECT_EQ(refusal(&Fingerprint::cpu_flags, "fpu sse2 avx2 rtm"), "");
}

TEST(Restorable, TheErrorNamesWhatDiffers) {
  EXPECT_EQ(refusal(&Fingerprint::runtime, "qemu-kvm"),
            "its memory was saved by the runtime firecracker, and this host uses qemu-kvm");
  EXPECT_EQ(refusal(&Fingerprint::vmm_version, "1.17.0"),
            "its memory was saved by Firecracker 1.16.1, and this host has 1.17.0");
  EXPECT_EQ(refusal(&Fingerprint::host_kernel, "6.12.9-amd64"),
            "its memory was saved under Linux 6.1.0-31-amd64, and this host runs 6.12.9-amd64");
  EXPECT_EQ(refusal(&Fingerprint::cpu, "AuthenticAMD-25-1-0123456789abcdef"),
            "its memory was saved on a processor of the model GenuineIntel-6-85, and this host's is "
            "AuthenticAMD-25-1");
  EXPECT_EQ(refusal(&Fingerprint::cpu_flags, "fpu sse2 avx2x"),
            "its memory was saved on a processor with features that this host's lacks: avx2, rtm");
}

TEST(Restorable, EmulationDependsOnQemuAlone) {
  const Fingerprint saved{.runtime = "emulated", .vmm_version = "10.0.2", .host_kernel = "6.1.0"};
  EXPECT_EQ(refusal(&Fingerprint::host_kernel, "2.6.61", saved), "");
  EXPECT_EQ(refusal(&Fingerprint::vmm_version, "10.0.7", saved), "");
  EXPECT_EQ(refusal(&Fingerprint::vmm_version, "10.1.0", saved),
            "its memory was saved by QEMU 10.0.2, and this host has 10.1.0");
}

TEST(Restorable, GvisorNeedsTheVersionThatSavedItAndNoKernel) {
  Fingerprint saved = kvm_host();
  saved.runtime = "gvisor";
  saved.vmm_version = "20260101";
  EXPECT_EQ(refusal(&Fingerprint::host_kernel, "7.0.0", saved), "");
  EXPECT_EQ(refusal(&Fingerprint::vmm_version, "20270101", saved),
            "its memory was saved by gVisor 20260101, which this host lacks");
  Fingerprint upgraded = saved;
  upgraded.kept_versions = {std::exchange(upgraded.vmm_version, "20270101")};
  EXPECT_TRUE(check_restorable(saved, upgraded));
}

TEST(Restorable, AFingerprintWithoutFlagsIsJudgedByTheirHash) {
  const auto saved = decode_json<Fingerprint>(R"({"runtime": "firecracker", "vmm_version": "1.16.1",
      "cpu": "GenuineIntel-6-85-0123456789abcdef", "host_kernel": "6.1.0-28-amd64"})");
  ASSERT_TRUE(saved);
  EXPECT_TRUE(check_restorable(*saved, kvm_host()));
  EXPECT_EQ(refusal(&Fingerprint::cpu_flags, "fpu", *saved),
            "its memory was saved on a processor with other features than this host's");
}

}  // namespace
}  // namespace space::runtime
