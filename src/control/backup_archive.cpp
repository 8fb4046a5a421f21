#include "control/backup_archive.h"

#include <archive.h>
#include <archive_entry.h>
#include <openssl/evp.h>

#include "base/json.h"
#include "base/limits.h"
#include "base/undo.h"

namespace space::control {
namespace {

constexpr std::string_view kHeaderEntry = "spaceport-backup.json";
constexpr std::string_view kDigestEntry = "sha256";
constexpr uint32_t kBackupVersion = 1;
constexpr size_t kBackupBlockBytes = 256 * kKiB;

struct BackupHeader {
  uint32_t version = 0;
  std::string made_at;
};
BOOST_DESCRIBE_STRUCT(BackupHeader, (), (version, made_at))

std::string entry_line(std::string_view name, uint64_t size) {
  return concat(name, ' ', size, '\n');
}

Failure damaged_backup(std::string_view cause) {
  return fail(Code::invalid, "it is not a whole Spaceport backup: ", printable(cause));
}

Failure damaged_backup(archive* from) {
  const char* message = archive_error_string(from);
  return damaged_backup(message != nullptr ? message : "it ends early");
}

Result<std::string> read_small_entry(const ReadEntry& read) {
  std::string text;
  TRY(read([&](std::string_view bytes) -> Status {
    if (text.append(bytes).size() > kMiB) return damaged_backup("its header or digest is too long");
    return {};
  }));
  return text;
}

Status check_backup_header(std::string_view name, const ReadEntry& read) {
  if (name != kHeaderEntry) return damaged_backup("it does not begin as one");
  const Result<BackupHeader> header = decode_json<BackupHeader>(TRY(read_small_entry(read)));
  if (!header) return damaged_backup(header.error().message);
  if (header->version <= kBackupVersion) return {};
  return fail(Code::failed_precondition, "it has format version ", header->version, "; upgrade Spaceport");
}

}  // namespace

RunningDigest::RunningDigest() : state_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (!state_ || EVP_DigestInit_ex(state_.get(), EVP_sha256(), nullptr) != 1) throw std::bad_alloc();
}

void RunningDigest::add(std::string_view bytes) {
  EVP_DigestUpdate(state_.get(), bytes.data(), bytes.size());
}

std::string RunningDigest::finish_as_hex() {
  std::string bytes(32, '\0');
  EVP_DigestFinal_ex(state_.get(), reinterpret_cast<unsigned char*>(bytes.data()), nullptr);
  EVP_DigestInit_ex(state_.get(), EVP_sha256(), nullptr);
  return to_hex(bytes);
}

BackupWriter::BackupWriter(ByteSink sink) : sink_(std::move(sink)), archive_(archive_write_new()) {}

BackupWriter::~BackupWriter() {
  // Closing an unfinished archive would give it an orderly end.
  sent_ = fail(Code::conflict, "the backup was given up");
  archive_write_free(archive_);
}

Status BackupWriter::outcome(long returned) {
  if (!sent_ || returned >= 0) return sent_;
  const char* message = archive_error_string(archive_);
  return fail(Code::internal, "write the archive: ", message != nullptr ? message : "it failed");
}

Status BackupWriter::begin() {
  const auto send = [](archive* /*from*/, void* writer, const void* bytes, size_t size) -> la_ssize_t {
    auto& self = *static_cast<BackupWriter*>(writer);
    if (self.sent_) self.sent_ = self.sink_({static_cast<const char*>(bytes), size});
    return self.sent_ ? static_cast<la_ssize_t>(size) : -1;
  };
  TRY(outcome(archive_write_set_format_pax_restricted(archive_)));
  TRY(outcome(archive_write_set_bytes_per_block(archive_, kBackupBlockBytes)));
  TRY(outcome(archive_write_set_bytes_in_last_block(archive_, 1)));
  TRY(outcome(archive_write_open(archive_, this, nullptr, send, nullptr)));
  return add(kHeaderEntry,
             encode_json(BackupHeader{.version = kBackupVersion, .made_at = to_rfc3339(now())}));
}

Status BackupWriter::begin_entry(std::string_view name, uint64_t size) {
  archive_entry* entry = archive_entry_new();
  const Undo release([&] { archive_entry_free(entry); });
  archive_entry_copy_pathname(entry, std::string(name).c_str());
  archive_entry_set_mode(entry, AE_IFREG | 0600);
  archive_entry_set_size(entry, static_cast<la_int64_t>(size));
  archive_entry_set_mtime(entry, now().time_since_epoch() / 1s, 0);
  digest_.add(entry_line(name, size));
  return outcome(archive_write_header(archive_, entry));
}

Status BackupWriter::write(std::string_view bytes) {
  digest_.add(bytes);
  return outcome(archive_write_data(archive_, bytes.data(), bytes.size()));
}

Status BackupWriter::add(std::string_view name, std::string_view bytes) {
  TRY(begin_entry(name, bytes.size()));
  return write(bytes);
}

Status BackupWriter::add_file(std::string_view name, const fs::path& path) {
  const Fd file = TRY(open_file(path, O_RDONLY));
  TRY(begin_entry(name, TRY(file_size(file.get()))));
  std::string buffer(kBackupBlockBytes, '\0');
  for (uint64_t offset = 0;;) {
    const size_t size = TRY(read_at(file.get(), buffer, offset));
    if (size == 0) return {};
    TRY(write({buffer.data(), size}));
    offset += size;
  }
}

Status BackupWriter::finish() {
  TRY(add(kDigestEntry, digest_.finish_as_hex()));
  return outcome(archive_write_close(archive_));
}

Status read_backup(int descriptor,
                   const std::function<Status(const std::string& name, const ReadEntry&)>& take) {
  archive* reader = archive_read_new();
  const Undo release([&] { archive_read_free(reader); });
  archive_read_support_filter_all(reader);
  archive_read_support_format_tar(reader);
  if (archive_read_open_fd(reader, descriptor, kBackupBlockBytes) != ARCHIVE_OK)
    return damaged_backup(reader);
  RunningDigest digest;
  std::string buffer(kBackupBlockBytes, '\0');
  const ReadEntry read = [&](const ByteSink& sink) -> Status {
    while (const la_ssize_t size = archive_read_data(reader, buffer.data(), buffer.size())) {
      if (size < 0) return damaged_backup(reader);
      const std::string_view bytes(buffer.data(), size);
      digest.add(bytes);
      TRY(sink(bytes));
    }
    return {};
  };
  for (bool is_first = true;; is_first = false) {
    archive_entry* entry = nullptr;
    if (archive_read_next_header(reader, &entry) != ARCHIVE_OK) return damaged_backup(reader);
    const char* path = archive_entry_pathname(entry);
    const std::string name = path != nullptr ? path : "";
    if (!is_first && name == kDigestEntry) {
      const std::string found = digest.finish_as_hex();
      if (TRY(read_small_entry(read)) != found) return damaged_backup("its digest does not match");
      return {};
    }
    digest.add(entry_line(name, archive_entry_size(entry)));
    TRY(is_first ? check_backup_header(name, read) : take(name, read));
  }
}

}  // namespace space::control
