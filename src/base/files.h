// Files and folders, with errors that name the path.
#pragma once

#include <fcntl.h>

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "base/fd.h"

namespace space {

namespace fs = std::filesystem;

// Always close-on-exec.
Result<Fd> open_file(const fs::path& path, int flags, mode_t mode = 0600);
// The end to read, then the end to write. Both are close-on-exec.
Result<std::pair<Fd, Fd>> make_pipe();
Result<uint64_t> file_size(int descriptor);
bool path_exists(const fs::path& path);

// For descriptors that block. The reads give fewer bytes than asked only at the end of the file.
Status write_all(int descriptor, std::string_view bytes);
Status write_at(int descriptor, std::string_view bytes, uint64_t offset);
Result<size_t> read_at(int descriptor, std::span<char> buffer, uint64_t offset);

// Fails with too_large rather than read more than `limit`.
Result<std::string> read_all(int descriptor, size_t limit);
Result<std::string> read_file(const fs::path& path, size_t limit = size_t{16} << 20);

// In place, as the files of /proc and /sys need.
Status write_file(const fs::path& path, std::string_view bytes, mode_t mode = 0600);
// Whole or not at all, and on disk on return.
Status replace_file(const fs::path& path, std::string_view bytes, mode_t mode = 0600);

// Makes `to`, sharing the blocks of `from`.
Status reflink(const fs::path& from, const fs::path& to);

// Makes the missing parents too. `mode` is for the folders that it makes.
Status make_folder(const fs::path& path, mode_t mode = 0700);
// The names in it, sorted.
Result<std::vector<std::string>> list_folder(const fs::path& path);
// A missing path succeeds.
Status remove_tree(const fs::path& path);
Status rename_path(const fs::path& from, const fs::path& to);
Status sync_path(const fs::path& path);
// With all that is below it.
Status sync_tree(const fs::path& path);

// Reads a text that a user saved: settings, a policy, a Dockerfile, a list or a key.
// Without a byte order mark. Fails with invalid for UTF-16, and with too_large past `limit`.
Result<std::string> read_user_text(int descriptor, size_t limit);
Result<std::string> read_user_file(const fs::path& path, size_t limit);

}  // namespace space
