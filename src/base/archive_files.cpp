#include "base/archive_files.h"

namespace space {
namespace {

ByteSink appending_to(std::string& bytes) {
  return [&bytes](std::string_view piece) -> Status {
    bytes += piece;
    return {};
  };
}

Result<std::string> write_entries(std::span<const ArchiveEntry> entries, ArchiveOption format) {
  std::string bytes;
  ArchiveWriter writer(appending_to(bytes));
  TRY(writer.open(format));
  for (const ArchiveEntry& entry : entries) {
    const ArchiveHeader header = make_archive_header(entry.path);
    archive_entry_set_mode(header.get(), entry.mode);
    archive_entry_set_nlink(header.get(), 1);
    archive_entry_set_rdev(header.get(), entry.device);
    archive_entry_set_size(header.get(), std::ssize(entry.bytes));
    TRY(writer.begin_member(header));
    TRY(writer.write(entry.bytes));
  }
  TRY(writer.finish());
  return bytes;
}

}  // namespace

Result<std::string> write_cpio(std::span<const ArchiveEntry> entries) {
  return write_entries(entries, archive_write_set_format_cpio_newc);
}

Result<std::string> write_tar(std::span<const ArchiveEntry> entries) {
  return write_entries(entries, archive_write_set_format_gnutar);
}

Result<std::string> read_from_archive(std::string_view archive_bytes, std::string_view path) {
  ArchiveReader reader(
      {archive_read_support_filter_gzip, archive_read_support_format_tar, archive_read_support_format_cpio},
      {Code::corrupt, "bad archive"});
  TRY(reader.open_bytes(archive_bytes));
  while (archive_entry* member = TRY(reader.next())) {
    if (archive_entry_pathname(member) != path) continue;
    std::string bytes;
    TRY(reader.read_into(appending_to(bytes)));
    return bytes;
  }
  return fail(Code::not_found, "the archive has no ", path);
}

Status read_decompressed(const fs::path& file, const ByteSink& sink) {
  const Fd opened = TRY(open_file(file, O_RDONLY));
  ArchiveReader reader(
      {archive_read_support_filter_gzip, archive_read_support_filter_zstd, archive_read_support_filter_xz,
       archive_read_support_filter_bzip2, archive_read_support_format_raw},
      {Code::corrupt, "bad archive"});
  TRY(reader.open(opened.get()));
  TRY(reader.next());
  return reader.read_into(sink);
}

}  // namespace space
