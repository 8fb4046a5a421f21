// What a driver asks for its VMM, and where the VMM finds it.
#pragma once

#include <boost/describe.hpp>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace space::launcher {

enum class Program : uint8_t { qemu, firecracker, gvisor };
BOOST_DESCRIBE_ENUM(Program, qemu, firecracker, gvisor)

// `work` is a folder, in which gVisor keeps what a VM keeps on its disk. Only those two can be written.
enum class JailFile : uint8_t { disk, memory, devices, kernel, initramfs, work };
BOOST_DESCRIBE_ENUM(JailFile, disk, memory, devices, kernel, initramfs, work)

// Firecracker's snapshots name the disk by this path, so it never changes.
inline std::string jail_path(JailFile file) {
  return std::string("/files/") + boost::describe::enum_to_string(file, "");
}

inline constexpr std::string_view kFirmwareFolder = "/firmware";
// The only folder that a VMM can write. It is in memory, and ends with the machine.
inline constexpr std::string_view kScratchFolder = "/scratch";

// QEMU gets its taps open. Firecracker can only open them by name.
inline constexpr int kWorkloadTapDescriptor = 3;
inline constexpr int kAgentTapDescriptor = 4;
inline constexpr int kFirstInheritedDescriptor = 5;

struct JailLimits {
  uint32_t cpus = 0;
  uint64_t memory_bytes = 0;  // With the scratch folder and the page cache.
  uint64_t scratch_bytes = 0;
  uint32_t tasks = 256;
  uint32_t open_files = 512;
  uint64_t file_bytes = 0;  // The largest file, if that is more than its disk and its scratch folder.
};
BOOST_DESCRIBE_STRUCT(JailLimits, (), (cpus, memory_bytes, scratch_bytes, tasks, open_files, file_bytes))

struct Jail {
  Program program = Program::qemu;
  std::vector<std::string> arguments;
  bool with_kvm = false;
  JailLimits resources;
};
BOOST_DESCRIBE_STRUCT(Jail, (), (program, arguments, with_kvm, resources))

}  // namespace space::launcher
