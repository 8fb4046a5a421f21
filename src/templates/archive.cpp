#include "templates/archive.h"

#include <archive.h>
#include <archive_entry.h>

#include <array>
#include <memory>

#include "base/limits.h"

namespace space::templates {
namespace {

using Archive = std::unique_ptr<archive, decltype(&archive_free)>;

Status check_archive(const Archive& from, la_ssize_t returned) {
  if (returned >= ARCHIVE_OK) return {};
  const char* reason = archive_error_string(from.get());
  return fail(Code::corrupt, "bad archive: ", reason != nullptr ? reason : "no reason given");
}

la_ssize_t append_to_string(archive* /*from*/, void* string, const void* bytes, size_t size) {
  static_cast<std::string*>(string)->append(static_cast<const char*>(bytes), size);
  return static_cast<la_ssize_t>(size);
}

Result<std::string> read_entry(const Archive& reader) {
  std::string bytes;
  std::array<char, 64 * kKiB> buffer;
  while (true) {
    const la_ssize_t got = archive_read_data(reader.get(), buffer.data(), buffer.size());
    TRY(check_archive(reader, got));
    if (got == 0) return bytes;
    bytes.append(buffer.data(), got);
  }
}

}  // namespace

Result<std::string> write_cpio(std::span<const ArchiveEntry> entries) {
  std::string bytes;
  const Archive writer(archive_write_new(), archive_free);
  TRY(check_archive(writer, archive_write_set_format_cpio_newc(writer.get())));
  TRY(check_archive(writer, archive_write_open(writer.get(), &bytes, nullptr, append_to_string, nullptr)));
  for (const ArchiveEntry& entry : entries) {
    const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> header(archive_entry_new(),
                                                                               archive_entry_free);
    archive_entry_set_pathname(header.get(), entry.path.c_str());
    archive_entry_set_mode(header.get(), entry.mode);
    archive_entry_set_nlink(header.get(), 1);
    archive_entry_set_rdev(header.get(), entry.device);
    archive_entry_set_size(header.get(), std::ssize(entry.bytes));
    TRY(check_archive(writer, archive_write_header(writer.get(), header.get())));
    TRY(check_archive(writer, archive_write_data(writer.get(), entry.bytes.data(), entry.bytes.size())));
  }
  TRY(check_archive(writer, archive_write_close(writer.get())));
  return bytes;
}

Result<std::string> read_from_archive(std::string_view archive_bytes, std::string_view path) {
  const Archive reader(archive_read_new(), archive_free);
  archive_read_support_filter_gzip(reader.get());
  archive_read_support_format_tar(reader.get());
  archive_read_support_format_cpio(reader.get());
  TRY(check_archive(reader,
                    archive_read_open_memory(reader.get(), archive_bytes.data(), archive_bytes.size())));
  while (true) {
    archive_entry* header = nullptr;
    const int status = archive_read_next_header(reader.get(), &header);
    if (status == ARCHIVE_EOF) return fail(Code::not_found, "the archive has no ", path);
    TRY(check_archive(reader, status));
    const char* name = archive_entry_pathname(header);
    if (name != nullptr && name == path) return read_entry(reader);
  }
}

}  // namespace space::templates
