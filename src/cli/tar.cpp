#include "cli/tar.h"

#include <sys/stat.h>

#include "base/archive.h"
#include "base/undo.h"
#include "cli/output.h"

namespace space::cli {
namespace {

constexpr size_t kBlockBytes = 64 * kKiB;

bool is_copied(mode_t mode) {
  return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode);
}

Status pack_entry(ArchiveWriter& writer, const fs::path& path, const fs::path& name) {
  struct stat status{};
  TRY(check(::lstat(path.c_str(), &status), "read ", path));
  if (!is_copied(status.st_mode)) {
    say("skipped ", path, ", which is not a file, folder or link");
    return {};
  }
  const ArchiveHeader entry = make_archive_header(name);
  archive_entry_copy_stat(entry.get(), &status);
  if (S_ISLNK(status.st_mode)) {
    std::error_code error;
    archive_entry_copy_symlink(entry.get(), fs::read_symlink(path, error).c_str());
    if (error) return os_failure(error.value(), concat("read ", path));
  }
  TRY(writer.begin_member(entry));
  if (!S_ISREG(status.st_mode)) return {};
  const Fd file = TRY(open_file(path, O_RDONLY | O_NOFOLLOW));
  return copy_from(file.get(), [&](std::string_view bytes) { return writer.write(bytes); });
}

Status pack_tree(ArchiveWriter& writer, const fs::path& folder, const fs::path& prefix) {
  const std::vector<std::string> names = TRY(list_folder(folder));
  for (const std::string& name : names) {
    TRY(pack_entry(writer, folder / name, prefix / name));
    std::error_code gone;
    if (fs::is_directory(fs::symlink_status(folder / name, gone)))
      TRY(pack_tree(writer, folder / name, prefix / name));
  }
  return {};
}

Status stream_tar(const ByteSink& sink, const std::function<Status(ArchiveWriter&)>& fill) {
  ArchiveWriter writer(std::cref(sink));
  // GNU's format keeps names of any length as the bytes they are.
  TRY(writer.open(archive_write_set_format_gnutar));
  TRY(fill(writer));
  return writer.finish();
}

Status unpack_entries(ArchiveReader& reader) {
  const std::unique_ptr<archive, decltype(&archive_free)> disk(archive_write_disk_new(), archive_free);
  archive_write_disk_set_options(
      disk.get(), ARCHIVE_EXTRACT_TIME | ARCHIVE_EXTRACT_SAFE_WRITES | ARCHIVE_EXTRACT_SECURE_SYMLINKS |
                      ARCHIVE_EXTRACT_SECURE_NODOTDOT | ARCHIVE_EXTRACT_SECURE_NOABSOLUTEPATHS);
  while (archive_entry* entry = TRY(reader.next())) {
    const std::string name = archive_entry_pathname(entry);
    if (fs::path(name).lexically_normal() == ".") continue;
    if (archive_entry_hardlink(entry) != nullptr) {
      archive_entry_set_size(entry, 0);  // Data here would be written through the link.
    } else if (!is_copied(archive_entry_mode(entry))) {
      say("skipped ", printable(name), ", which is not a file, folder or link");
      continue;
    }
    archive_entry_set_perm(entry, archive_entry_perm(entry) & ACCESSPERMS);
    // Here a warning means that something was not made.
    const bool is_made = archive_read_extract2(reader.get(), entry, disk.get()) == ARCHIVE_OK;
    TRY(context(reader.verdict(is_made ? ARCHIVE_OK : ARCHIVE_FAILED), printable(name)));
  }
  if (archive_write_close(disk.get()) == ARCHIVE_OK) return {};
  return fail(Code::invalid, "cannot give the folders their modes and times");
}

}  // namespace

Status copy_from(int descriptor, const ByteSink& sink) {
  std::vector<char> buffer(kBlockBytes);
  while (true) {
    const ssize_t size = ::read(descriptor, buffer.data(), buffer.size());
    if (size <= 0) return check(size, "read");
    TRY(sink({buffer.data(), static_cast<size_t>(size)}));
  }
}

Status pack_folder(const fs::path& folder, const ByteSink& sink) {
  return stream_tar(sink, [&](ArchiveWriter& writer) { return pack_tree(writer, folder, ""); });
}

Status pack_files(const std::map<std::string, fs::path>& files, const ByteSink& sink) {
  return stream_tar(sink, [&](ArchiveWriter& writer) -> Status {
    for (const auto& [name, path] : files) TRY(pack_entry(writer, path, name));
    return {};
  });
}

bool is_tar_archive(const fs::path& path) {
  const Result<Fd> file = open_file(path, O_RDONLY);
  ArchiveReader reader(
      {archive_read_support_format_tar, archive_read_support_filter_gzip, archive_read_support_filter_bzip2,
       archive_read_support_filter_xz, archive_read_support_filter_zstd},
      {});
  return file && reader.open(file->get()) && reader.next().value_or(nullptr) != nullptr;
}

Status unpack_into(const fs::path& folder, const ByteSource& source) {
  // libarchive's guards hold for paths relative to the working folder.
  const Fd previous = TRY(open_file(".", O_PATH));
  TRY(check(::chdir(folder.c_str()), "enter ", folder));
  const Undo go_back([&] { std::ignore = ::fchdir(previous.get()); });

  std::vector<char> buffer(kBlockBytes);
  ArchiveReader reader({archive_read_support_format_tar}, {Code::invalid, "unpack the archive"});
  TRY(reader.open(
      [&]() -> Result<std::string_view> { return std::string_view(buffer.data(), TRY(source(buffer))); }));
  TRY(unpack_entries(reader));
  // A failure in the guest shows only at the stream's end.
  while (TRY(source(buffer)) > 0) {
  }
  return {};
}

}  // namespace space::cli
