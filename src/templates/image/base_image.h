// The guest kernel and the root disk of the `base` template, made from Debian's packages.
#pragma once

#include <string>

#include "base/cache.h"
#include "base/files.h"

namespace space::templates {

struct ImageOptions {
  fs::path cache_dir;         // Shared by all data folders of a host.
  std::string debian_mirror;  // Empty for the host's own, or Debian's where the host is not Debian.
};

// Files in the cache that any user can read.
struct BaseImage {
  std::string digest;  // 64 hex digits that name this build.
  fs::path kernel;     // An ELF file with a PVH entry point.
  std::string kernel_release;
  fs::path modules;  // What the initramfs needs of the kernel's modules.
  fs::path disk;     // ext4, as small as its contents allow. The agent grows it to fill its device at boot.
};

// Builds it if the cache has none from today's recipe; only then does it need root and the mirror.
Result<BaseImage> ensure_base_image(const ImageOptions& options, const Progress& progress);

// An initramfs with this program's agent as /init. The same inputs give the same bytes.
Result<std::string> make_initramfs(const BaseImage& image);

// The same agent as gVisor takes it.
Result<std::string> make_agent_image();

}  // namespace space::templates
