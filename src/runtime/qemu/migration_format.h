// What Spaceport reads and writes of QEMU's migration stream. Its numbers are big-endian.
#pragma once

#include <cstdint>
#include <string_view>

namespace space::runtime::qemu {

inline constexpr std::string_view kStreamHead{"QEVM\0\0\0\3", 8};
inline constexpr std::string_view kMemoryState = "ram";
inline constexpr uint32_t kMemoryStateVersion = 4;
inline constexpr std::string_view kMemoryBlock = "memory";

enum class Section : uint8_t { first = 1, middle = 2, last = 3, whole = 4, command = 8, footer = 0x7e };

// In the low bits of a page's offset.
inline constexpr uint64_t kFilledPage = 0x02;
inline constexpr uint64_t kBlockList = 0x04;
inline constexpr uint64_t kWholePage = 0x08;
inline constexpr uint64_t kEndOfSection = 0x10;
inline constexpr uint64_t kSameBlock = 0x20;

}  // namespace space::runtime::qemu
