// Archives and compressed files, over libarchive.
#pragma once

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <functional>
#include <span>
#include <string>

#include "base/files.h"

namespace space::templates {

struct ArchiveEntry {
  std::string path;
  mode_t mode = S_IFREG | 0644;
  dev_t device = 0;
  std::string bytes;
};

// In the cpio format that Linux unpacks. Entries belong to root and have no time, so the bytes depend on
// nothing else.
Result<std::string> write_cpio(std::span<const ArchiveEntry> entries);
Result<std::string> write_tar(std::span<const ArchiveEntry> entries);

// The bytes of one file in a tar or cpio archive, which may be gzipped.
Result<std::string> read_from_archive(std::string_view archive_bytes, std::string_view path);

using ByteSink = std::function<Status(std::string_view bytes)>;

// A file's bytes, less its gzip, zstd, xz or bzip2 if it has one.
Status read_decompressed(const fs::path& file, const ByteSink& sink);

// The SHA-256 of a file of any size, in hex.
Result<std::string> digest_of_file(const fs::path& file);

}  // namespace space::templates
