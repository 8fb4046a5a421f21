// Debian does not package Firecracker, so a host that can run it gets the official release.
#pragma once

#include <string>

#include "base/cache.h"

namespace space::runtime::firecracker {

struct FirecrackerRelease {
  std::string version;
  std::string url;     // Of the .tgz archive.
  std::string sha256;  // Of the same, in hex.
};

FirecrackerRelease pinned_firecracker();

struct FirecrackerSearch {
  fs::path cache_dir;
  std::string setting;  // The program that the operator named, if any.
  FirecrackerRelease release = pinned_firecracker();
};

// The setting's program, else one on PATH, else the cached release. An unsupported version is passed over on
// PATH, and is an error in the setting. Fails with not_found if there is none.
Result<fs::path> find_firecracker(const FirecrackerSearch& search);

// The same, but where there is none it downloads the release into the cache. Call it only where KVM works.
Result<fs::path> find_or_fetch_firecracker(const FirecrackerSearch& search, const Progress& progress);

}  // namespace space::runtime::firecracker
