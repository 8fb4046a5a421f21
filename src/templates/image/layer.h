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

// An overlay's upper layer, which is what a gVisor guest has written, marks what it removes in its own way.
enum class LayerKind : uint8_t { oci, overlay };
BOOST_DESCRIBE_ENUM(LayerKind, oci, overlay)

// Removes what the layer's whiteouts name, and gives the size that the image needs for the rest. Fails with
// too_large as soon as that passes `limit`.
Result<uint64_t> make_way_for_layer(int layer, int disk, uint64_t limit, LayerKind kind = LayerKind::oci);
Status write_layer(int layer, int disk, LayerKind kind = LayerKind::oci);
Status make_folder_in_disk(int disk, std::string_view path);

// Run under this name, the program does one of the three above, erase_deleted_data or write_erofs, able to
// use nothing but its descriptors: the disk is 3, and the layer or the EROFS index 4. Its arguments are
// "make-way KIND LIMIT", "write KIND", "folder PATH", "erase-deleted" or "index FIRST_BLOCK".
inline constexpr std::string_view kUnpackerProgramName = "space-unpacker";
[[noreturn]] void unpacker_main(std::span<const std::string> arguments);

}  // namespace space::templates
