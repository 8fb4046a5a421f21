// What the server asks of a shim: one packet on a connection of its own, answered as by send_reply. A shim
// outlives its server, so members are only ever added.
#pragma once

#include <boost/describe.hpp>
#include <cstdint>
#include <string>
#include <string_view>

namespace space::shim {

// The listening sockets that it inherits.
inline constexpr int kControlDescriptor = 5;
inline constexpr int kAgentDescriptor = 6;

// In its jail: itself, every installed version of gVisor, a folder in memory, and a folder of the pool.
inline constexpr std::string_view kShimProgram = "/space-shim";
inline constexpr std::string_view kVersionsFolder = "/gvisor";
inline constexpr std::string_view kMemoryFolder = "/scratch";
inline constexpr std::string_view kWorkFolder = "/files/work";

// In the work folder: the guest's files as last saved, at the file's time of modification. See saved_files.h.
inline constexpr std::string_view kSavedFilesName = "files";
// There while the guest has not run since then.
inline constexpr std::string_view kUpToDateName = "up-to-date";

// The shim's last words when it ends a guest for its memory.
inline constexpr std::string_view kOutOfMemoryWords = "its memory ran out, and ending processes freed none";

enum class Deed : uint8_t {
  boot,     // With the root image, the agent's image, and the saved files if there are any.
  restore,  // With those three, then the state, the map of its memory, and the memory.
  pause,
  resume,
  check_running,    // Fails with conflict if it is paused.
  keep_writes,      // Saves its files now, unless they are so many that this is slow.
  check_unwritten,  // Fails with conflict unless its files are as at the last capture.
  write_back,       // Before a freeze, so that it is short.
  // These three are for a paused guest.
  capture,  // Gives the saved files, the state, the map, the packed pages, and their Spans as they lie in
            // memory.
  save_files,
  export_files,  // Into the file that comes with it, as a tar archive with an overlay's whiteouts.
};
BOOST_DESCRIBE_ENUM(Deed, boot, restore, pause, resume, check_running, keep_writes, check_unwritten,
                    write_back, capture, save_files, export_files)

struct Span {
  uint64_t offset = 0;
  uint64_t length = 0;

  bool operator==(const Span&) const = default;
};

struct Shape {
  std::string version;  // Of gVisor.
  uint32_t vcpus = 0;
  uint64_t memory_bytes = 0;
  uint64_t disk_bytes = 0;  // For what the guest writes.
};
BOOST_DESCRIBE_STRUCT(Shape, (), (version, vcpus, memory_bytes, disk_bytes))

struct Bidding {
  Deed deed = Deed::check_running;
  Shape shape;  // To boot or restore.
};
BOOST_DESCRIBE_STRUCT(Bidding, (), (deed, shape))

// What gVisor's kernel may take for itself before that counts as the guest's.
inline uint64_t kernel_allowance(uint64_t memory_bytes) {
  return (memory_bytes / 2) + (uint64_t{256} << 20);
}

}  // namespace space::shim
