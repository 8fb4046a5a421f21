#include "guest/settings.h"

namespace space::guest {
namespace {

Result<Fd> open_setting(const fs::path& path, mode_t mode) {
  constexpr int kFlags = O_WRONLY | O_CREAT | O_NONBLOCK;
  Result<Fd> file = open_file(path, kFlags, mode);
  if (file || file.error().code != Code::not_found) return file;
  TRY(make_folder(path.parent_path(), 0755));
  return open_file(path, kFlags, mode);
}

}  // namespace

std::string read_setting(const fs::path& path) {
  const Result<Fd> file = open_file(path, O_RDONLY | O_NONBLOCK);
  return file ? read_all(file->get(), size_t{16} << 20).value_or("") : "";
}

Status overwrite(const fs::path& path, std::string_view bytes, mode_t mode) {
  const Fd file = TRY(open_setting(path, mode));
  TRY(context(write_all(file.get(), bytes), path));
  // Truncating is most of the work, even to the same size.
  if (::lseek(file.get(), 0, SEEK_END) == std::ssize(bytes)) return {};
  return check(::ftruncate(file.get(), static_cast<off_t>(bytes.size())), "truncate ", path);
}

}  // namespace space::guest
