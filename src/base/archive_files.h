// Archives that fit in memory, and compressed files.
#pragma once

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <span>
#include <string>

#include "base/archive.h"
#include "base/files.h"

namespace space {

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

// A file's bytes, less its gzip, zstd, xz or bzip2 if it has one.
Status read_decompressed(const fs::path& file, const ByteSink& sink);

}  // namespace space
