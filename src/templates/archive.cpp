#include "templates/archive.h"

#include <archive.h>
#include <archive_entry.h>
#include <openssl/evp.h>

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

Result<std::string> write_entries(std::span<const ArchiveEntry> entries, int (*set_format)(archive*)) {
  std::string bytes;
  const Archive writer(archive_write_new(), archive_free);
  TRY(check_archive(writer, set_format(writer.get())));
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

}  // namespace

Result<std::string> write_cpio(std::span<const ArchiveEntry> entries) {
  return write_entries(entries, archive_write_set_format_cpio_newc);
}

Result<std::string> write_tar(std::span<const ArchiveEntry> entries) {
  return write_entries(entries, archive_write_set_format_gnutar);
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

Status read_decompressed(const fs::path& file, const ByteSink& sink) {
  const Archive reader(archive_read_new(), archive_free);
  for (const auto support :
       {archive_read_support_filter_gzip, archive_read_support_filter_zstd, archive_read_support_filter_xz,
        archive_read_support_filter_bzip2, archive_read_support_format_raw}) {
    support(reader.get());
  }
  std::string piece(256 * kKiB, '\0');
  archive_entry* whole = nullptr;
  TRY(check_archive(reader, archive_read_open_filename(reader.get(), file.c_str(), piece.size())));
  TRY(check_archive(reader, archive_read_next_header(reader.get(), &whole)));
  for (la_ssize_t size = 0; (size = archive_read_data(reader.get(), piece.data(), piece.size())) != 0;) {
    TRY(check_archive(reader, size));
    TRY(sink({piece.data(), static_cast<size_t>(size)}));
  }
  return {};
}

Result<std::string> digest_of_file(const fs::path& file) {
  const Fd opened = TRY(open_file(file, O_RDONLY));
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  bool works = EVP_DigestInit(hash.get(), EVP_sha256()) == 1;
  std::string piece(256 * kKiB, '\0');
  for (uint64_t at = 0, size = 0; (size = TRY(read_at(opened.get(), piece, at))) > 0; at += size)
    works = works && EVP_DigestUpdate(hash.get(), piece.data(), size) == 1;
  std::string digest(32, '\0');
  if (!works || EVP_DigestFinal(hash.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr) != 1)
    return fail(Code::internal, "cannot hash ", file);
  return to_hex(digest);
}

}  // namespace space::templates
