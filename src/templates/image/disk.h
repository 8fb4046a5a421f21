// The steps that make an image's disk. Each runs a confined program.
#pragma once

#include <stop_token>

#include "base/files.h"
#include "runtime/runtime.h"
#include "templates/image/layer.h"

namespace space::templates {

// An empty ext4 file system of the least size, whose bytes are always the same.
Status make_empty_disk(const fs::path& disk, const std::stop_token& stop);
Status grow_disk(const fs::path& disk, uint64_t bytes, const std::stop_token& stop);
// Grows the disk as far as the layer needs, up to `max_bytes`. `watch` is as ConfinedProgram's.
Status apply_layer(const fs::path& disk, const Fd& layer, uint64_t max_bytes,
                   const std::function<Status()>& watch, const std::stop_token& stop,
                   LayerKind kind = LayerKind::oci);
Status add_folder_to_disk(const fs::path& disk, const std::string& path, const std::stop_token& stop);
// For a disk that a guest or a layer may have deleted files from: see deleted_data.h.
Status erase_deleted_from_disk(const fs::path& disk, const std::stop_token& stop);

// gVisor's root is the image with another first block, followed by its own first block and an index: see
// erofs.h.
runtime::ImageConverters image_converters();

}  // namespace space::templates
