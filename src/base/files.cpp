#include "base/files.h"

#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "base/undo.h"

namespace space {

Result<Fd> open_file(const fs::path& path, int flags, mode_t mode) {
  return own(::open(path.c_str(), flags | O_CLOEXEC, mode), "open ", path);
}

Result<std::pair<Fd, Fd>> make_pipe() {
  std::array<int, 2> ends{};
  TRY(check(::pipe2(ends.data(), O_CLOEXEC), "make a pipe"));
  return std::pair(Fd(ends[0]), Fd(ends[1]));
}

Result<uint64_t> file_size(int descriptor) {
  struct stat status{};
  TRY(check(::fstat(descriptor, &status), "stat"));
  return status.st_size;
}

bool path_exists(const fs::path& path) {
  return ::access(path.c_str(), F_OK) == 0;
}

Status write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(descriptor, bytes.data(), bytes.size()));
    TRY(check(written, "write"));
    bytes.remove_prefix(written);
  }
  return {};
}

Status write_at(int descriptor, std::string_view bytes, uint64_t offset) {
  while (!bytes.empty()) {
    const ssize_t written =
        TEMP_FAILURE_RETRY(::pwrite(descriptor, bytes.data(), bytes.size(), static_cast<off_t>(offset)));
    TRY(check(written, "write"));
    bytes.remove_prefix(written);
    offset += written;
  }
  return {};
}

Result<size_t> read_at(int descriptor, std::span<char> buffer, uint64_t offset) {
  size_t filled = 0;
  while (filled < buffer.size()) {
    const ssize_t got = TEMP_FAILURE_RETRY(
        ::pread(descriptor, &buffer[filled], buffer.size() - filled, static_cast<off_t>(offset + filled)));
    TRY(check(got, "read"));
    if (got == 0) break;
    filled += got;
  }
  return filled;
}

Result<std::string> read_all(int descriptor, size_t limit) {
  std::string bytes;
  std::array<char, 16384> buffer;
  while (true) {
    const ssize_t got = TEMP_FAILURE_RETRY(::read(descriptor, buffer.data(), buffer.size()));
    TRY(check(got, "read"));
    if (got == 0) return bytes;
    bytes.append(buffer.data(), got);
    if (bytes.size() > limit) return fail(Code::too_large, "it is larger than ", limit, " bytes");
  }
}

Result<std::string> read_file(const fs::path& path, size_t limit) {
  const Fd file = TRY(open_file(path, O_RDONLY));
  return context(read_all(file.get(), limit), path);
}

Status write_file(const fs::path& path, std::string_view bytes, mode_t mode) {
  const Fd file = TRY(open_file(path, O_WRONLY | O_CREAT | O_TRUNC, mode));
  return context(write_all(file.get(), bytes), path);
}

Status replace_file(const fs::path& path, std::string_view bytes, mode_t mode) {
  std::string draft = concat(path, ".draft-XXXXXX");
  const Fd file = TRY(own(::mkostemp(draft.data(), O_CLOEXEC), "create ", path));
  Undo discard([&] { ::unlink(draft.c_str()); });
  TRY(check(::fchmod(file.get(), mode), "chmod ", path));
  TRY(context(write_all(file.get(), bytes), path));
  TRY(check(::fsync(file.get()), "sync ", path));
  TRY(rename_path(draft, path));
  discard.cancel();
  return sync_path(path.parent_path() / ".");
}

Status reflink(const fs::path& from, const fs::path& to) {
  const Fd source = TRY(open_file(from, O_RDONLY));
  const Fd copy = TRY(open_file(to, O_WRONLY | O_CREAT | O_EXCL));
  Status cloned = check(::ioctl(copy.get(), FICLONE, source.get()), "reflink ", from, " to ", to);
  if (!cloned) ::unlink(to.c_str());
  return cloned;
}

Status make_folder(const fs::path& path, mode_t mode) {
  if (path.has_relative_path() && path.has_parent_path() && !path_exists(path.parent_path())) {
    TRY(make_folder(path.parent_path(), mode));
  }
  if (::mkdir(path.c_str(), mode) < 0 && errno != EEXIST) return fail_errno("make folder ", path);
  return {};
}

Result<std::vector<std::string>> list_folder(const fs::path& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(path, error), end; !error && entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error) return os_failure(error.value(), concat("list ", path));
  std::ranges::sort(names);
  return names;
}

Status remove_tree(const fs::path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  if (error) return os_failure(error.value(), concat("remove ", path));
  return {};
}

Status rename_path(const fs::path& from, const fs::path& to) {
  return check(::rename(from.c_str(), to.c_str()), "rename ", from, " to ", to);
}

Status sync_path(const fs::path& path) {
  const Fd file = TRY(open_file(path, O_RDONLY));
  return check(::fsync(file.get()), "sync ", path);
}

Status sync_tree(const fs::path& path) {
  if (std::error_code missing; fs::is_directory(path, missing)) {
    for (const std::string& name : TRY(list_folder(path))) TRY(sync_tree(path / name));
  }
  return sync_path(path);
}

Result<std::string> read_user_text(int descriptor, size_t limit) {
  const std::string text = TRY(read_all(descriptor, limit));
  if (text.contains('\0')) return fail(Code::invalid, "this is not UTF-8 text; save the file as UTF-8");
  return std::string(without_byte_order_mark(text));
}

Result<std::string> read_user_file(const fs::path& path, size_t limit) {
  const Fd file = TRY(open_file(path, O_RDONLY));
  return context(read_user_text(file.get(), limit), path);
}

}  // namespace space
