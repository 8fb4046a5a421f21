#include "runtime/host.h"

#include <sys/utsname.h>

#include "base/digest.h"
#include "base/subprocess.h"

namespace space::runtime {

Result<Version> Version::find_in(std::string_view text) {
  for (std::string_view word : split(text.substr(0, text.find('\n')), ' ')) {
    if (word.starts_with('v')) word.remove_prefix(1);
    const auto parts = split(word.substr(0, word.find_first_not_of("0123456789.")), '.');
    if (parts.size() < 3) continue;
    const auto major = parse_integer<int>(parts[0]);
    const auto minor = parse_integer<int>(parts[1]);
    const auto patch = parse_integer<int>(parts[2]);
    if (major && minor && patch) return Version{*major, *minor, *patch};
  }
  return fail(Code::failed_precondition, "it names no version: ", trim(text.substr(0, 200)));
}

Result<Version> Version::of_program(const fs::path& program) {
  return context(find_in(TRY(run_program({program, "--version"}))), program);
}

std::string Version::to_string() const {
  return concat(major, '.', minor, '.', patch);
}

std::string_view cpu_field(std::string_view cpuinfo, std::string_view key) {
  for (const std::string_view line : split(cpuinfo, '\n')) {
    const size_t colon = line.find(':');
    if (colon != std::string_view::npos && trim(line.substr(0, colon)) == key)
      return trim(line.substr(colon + 1));
  }
  return {};
}

Status check_kvm() {
  const std::string flags = concat(' ', cpu_field(TRY(read_file("/proc/cpuinfo")), "flags"), ' ');
  if (!flags.contains(" vmx ") && !flags.contains(" svm ")) {
    return fail(Code::failed_precondition,
                "this processor offers no hardware virtualisation (no vmx or svm flag): turn it on in the "
                "firmware, or use a bare-metal host or one with nested virtualisation");
  }
  if (!path_exists("/dev/kvm")) {
    return fail(Code::failed_precondition,
                "/dev/kvm is missing: modprobe kvm_intel or kvm_amd, or pass it into the container");
  }
  return {};
}

Result<Fingerprint> make_fingerprint(std::string_view runtime, std::string version) {
  utsname system{};
  TRY(check(::uname(&system), "uname"));
  Fingerprint fingerprint{
      .runtime = std::string(runtime), .vmm_version = std::move(version), .host_kernel = system.release};
  if (isolation_of(runtime) != Isolation::emulated) {
    const std::string cpuinfo = TRY(read_file("/proc/cpuinfo"));
    fingerprint.cpu_flags = cpu_field(cpuinfo, "flags");
    fingerprint.cpu =
        concat(cpu_field(cpuinfo, "vendor_id"), '-', cpu_field(cpuinfo, "cpu family"), '-',
               cpu_field(cpuinfo, "model"), '-', to_hex(sha256(fingerprint.cpu_flags)).substr(0, 16));
  }
  return fingerprint;
}

std::string mac_text(const protocol::MacAddress& mac) {
  std::vector<std::string> octets;
  for (const uint8_t octet : mac) octets.push_back(to_hex(std::string(1, static_cast<char>(octet))));
  return join(octets, ":");
}

}  // namespace space::runtime
