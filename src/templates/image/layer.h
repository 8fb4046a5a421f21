// Applies an OCI layer to an ext4 image, in two passes between which the image is grown.
#pragma once

#include <span>
#include <string>

#include "base/limits.h"
#include "base/result.h"

namespace space::templates {

// The size by which an image grows: one of its block groups.
inline constexpr uint64_t kDiskGrowthBytes = 128 * kMiB;

inline Failure image_too_large(uint64_t max_bytes) {
  return fail(Code::too_large, "the image passes max_image_mib, which is ", max_bytes / kMiB);
}

// Removes what the layer's whiteouts name, and gives the size that the image needs for the rest. Fails with
// too_large as soon as that passes `limit`.
Result<uint64_t> make_way_for_layer(int layer, int disk, uint64_t limit);
Status write_layer(int layer, int disk);
Status make_folder_in_disk(int disk, std::string_view path);

// Run under this name, the program does one of the three above or erase_deleted_data, able to use nothing but
// its descriptors: the disk is 3 and the layer 4. Its arguments are "make-way LIMIT", "write", "folder PATH"
// or "erase-deleted".
inline constexpr std::string_view kUnpackerProgramName = "space-unpacker";
[[noreturn]] void unpacker_main(std::span<const std::string> arguments);

}  // namespace space::templates
