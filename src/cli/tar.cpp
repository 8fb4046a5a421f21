#include "cli/tar.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>

#include "base/undo.h"
#include "cli/output.h"

namespace space::cli {
namespace {

constexpr size_t kBlockBytes = 64 * kKiB;

using Archive = std::unique_ptr<archive, decltype(&archive_free)>;
using Entry = std::unique_ptr<archive_entry, decltype(&archive_entry_free)>;

Failure archive_failure(const Archive& from, std::string_view doing) {
  const char* message = archive_error_string(from.get());
  return fail(Code::invalid, printable(doing), ": ", printable(message != nullptr ? message : "bad archive"));
}

bool is_copied(mode_t mode) {
  return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode);
}

Status pack_entry(const Archive& writer, const fs::path& path, const fs::path& name) {
  struct stat status{};
  TRY(check(::lstat(path.c_str(), &status), "read ", path));
  if (!is_copied(status.st_mode)) {
    say("skipped ", path, ", which is not a file, folder or link");
    return {};
  }
  const Entry entry(archive_entry_new(), archive_entry_free);
  archive_entry_copy_stat(entry.get(), &status);
  archive_entry_copy_pathname(entry.get(), name.c_str());
  if (S_ISLNK(status.st_mode)) {
    std::error_code error;
    archive_entry_copy_symlink(entry.get(), fs::read_symlink(path, error).c_str());
    if (error) return os_failure(error.value(), concat("read ", path));
  }
  if (archive_write_header(writer.get(), entry.get()) < ARCHIVE_WARN)
    return archive_failure(writer, path.native());
  if (!S_ISREG(status.st_mode)) return {};
  const Fd file = TRY(open_file(path, O_RDONLY | O_NOFOLLOW));
  return copy_from(file.get(), [&](std::string_view bytes) -> Status {
    if (archive_write_data(writer.get(), bytes.data(), bytes.size()) < 0)
      return archive_failure(writer, path.native());
    return {};
  });
}

Status pack_tree(const Archive& writer, const fs::path& folder, const fs::path& prefix) {
  const std::vector<std::string> names = TRY(list_folder(folder));
  for (const std::string& name : names) {
    TRY(pack_entry(writer, folder / name, prefix / name));
    std::error_code gone;
    if (fs::is_directory(fs::symlink_status(folder / name, gone)))
      TRY(pack_tree(writer, folder / name, prefix / name));
  }
  return {};
}

Status write_tar(const http::BodySink& sink, const std::function<Status(const Archive&)>& fill) {
  struct Destination {
    const http::BodySink& sink;
    Status status;
  } destination{sink, {}};
  const auto write = [](archive*, void* opaque, const void* bytes, size_t size) -> la_ssize_t {
    auto& to = *static_cast<Destination*>(opaque);
    if (to.status) to.status = to.sink({static_cast<const char*>(bytes), size});
    return to.status ? static_cast<la_ssize_t>(size) : -1;
  };
  const Archive writer(archive_write_new(), archive_free);
  // GNU's format keeps names of any length as the bytes they are.
  archive_write_set_format_gnutar(writer.get());
  archive_write_set_bytes_per_block(writer.get(), kBlockBytes);
  archive_write_set_bytes_in_last_block(writer.get(), 1);
  if (archive_write_open(writer.get(), &destination, nullptr, write, nullptr) != ARCHIVE_OK) {
    return archive_failure(writer, "make an archive");
  }
  const Status packed = fill(writer);
  // An archive that failed must not get a proper end.
  if (destination.status) destination.status = packed;
  archive_write_close(writer.get());
  return destination.status;
}

Status unpack_entries(const Archive& reader) {
  const Archive disk(archive_write_disk_new(), archive_free);
  archive_write_disk_set_options(
      disk.get(), ARCHIVE_EXTRACT_TIME | ARCHIVE_EXTRACT_SAFE_WRITES | ARCHIVE_EXTRACT_SECURE_SYMLINKS |
                      ARCHIVE_EXTRACT_SECURE_NODOTDOT | ARCHIVE_EXTRACT_SECURE_NOABSOLUTEPATHS);
  while (true) {
    archive_entry* entry = nullptr;
    // A name that is not ASCII gives a warning, and keeps its bytes.
    const int read = archive_read_next_header(reader.get(), &entry);
    if (read == ARCHIVE_EOF) break;
    if ((read != ARCHIVE_OK && read != ARCHIVE_WARN) || archive_entry_pathname(entry) == nullptr) {
      return archive_failure(reader, "read the archive");
    }
    const std::string name = archive_entry_pathname(entry);
    if (fs::path(name).lexically_normal() == ".") continue;
    if (archive_entry_hardlink(entry) != nullptr) {
      archive_entry_set_size(entry, 0);  // Data here would be written through the link.
    } else if (!is_copied(archive_entry_mode(entry))) {
      say("skipped ", printable(name), ", which is not a file, folder or link");
      continue;
    }
    archive_entry_set_perm(entry, archive_entry_perm(entry) & ACCESSPERMS);
    if (archive_read_extract2(reader.get(), entry, disk.get()) != ARCHIVE_OK)
      return archive_failure(reader, name);
  }
  if (archive_write_close(disk.get()) != ARCHIVE_OK) return archive_failure(disk, "finish the folders");
  return {};
}

}  // namespace

Status copy_from(int descriptor, const http::BodySink& sink) {
  std::vector<char> buffer(kBlockBytes);
  while (true) {
    const ssize_t size = ::read(descriptor, buffer.data(), buffer.size());
    if (size <= 0) return check(size, "read");
    TRY(sink({buffer.data(), static_cast<size_t>(size)}));
  }
}

Status pack_folder(const fs::path& folder, const http::BodySink& sink) {
  return write_tar(sink, [&](const Archive& writer) { return pack_tree(writer, folder, ""); });
}

Status pack_files(const std::map<std::string, fs::path>& files, const http::BodySink& sink) {
  return write_tar(sink, [&](const Archive& writer) -> Status {
    for (const auto& [name, path] : files) TRY(pack_entry(writer, path, name));
    return {};
  });
}

bool is_tar_archive(const fs::path& path) {
  const Archive reader(archive_read_new(), archive_free);
  archive_read_support_format_tar(reader.get());
  archive_read_support_filter_gzip(reader.get());
  archive_read_support_filter_bzip2(reader.get());
  archive_read_support_filter_xz(reader.get());
  archive_read_support_filter_zstd(reader.get());
  if (archive_read_open_filename(reader.get(), path.c_str(), kBlockBytes) != ARCHIVE_OK) return false;
  archive_entry* entry = nullptr;
  const int read = archive_read_next_header(reader.get(), &entry);
  return read == ARCHIVE_OK || read == ARCHIVE_WARN;
}

Status unpack_into(const fs::path& folder, const ByteSource& source) {
  struct Origin {
    const ByteSource& source;
    std::vector<char> buffer = std::vector<char>(kBlockBytes);
    Result<size_t> size;
  } origin{.source = source};
  const auto read = [](archive*, void* opaque, const void** bytes) -> la_ssize_t {
    auto& from = *static_cast<Origin*>(opaque);
    *bytes = from.buffer.data();
    from.size = from.source(from.buffer);
    return from.size ? static_cast<la_ssize_t>(*from.size) : -1;
  };

  // libarchive's guards hold for paths relative to the working folder.
  const Fd previous = TRY(open_file(".", O_PATH));
  TRY(check(::chdir(folder.c_str()), "enter ", folder));
  const Undo go_back([&] { std::ignore = ::fchdir(previous.get()); });

  const Archive reader(archive_read_new(), archive_free);
  archive_read_support_format_tar(reader.get());
  const bool opened = archive_read_open(reader.get(), &origin, nullptr, read, nullptr) == ARCHIVE_OK;
  const Status unpacked = opened ? unpack_entries(reader) : archive_failure(reader, "read the archive");
  TRY(origin.size);
  TRY(unpacked);
  // A failure in the guest shows only at the stream's end.
  while (TRY(source(origin.buffer)) > 0) {
  }
  return {};
}

}  // namespace space::cli
