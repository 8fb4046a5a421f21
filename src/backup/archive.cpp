#include "backup/archive.h"

#include "base/json.h"
#include "base/limits.h"

namespace space::backup {
namespace {

constexpr std::string_view kHeaderEntry = "spaceport-backup.json";
constexpr std::string_view kDigestEntry = "sha256";
constexpr const char* kDamagedBackup = "it is not a whole Spaceport backup";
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
  return fail(Code::invalid, kDamagedBackup, ": ", printable(cause));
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

Status BackupWriter::begin() {
  TRY(archive_.open(archive_write_set_format_pax_restricted));
  return add(kHeaderEntry,
             encode_json(BackupHeader{.version = kBackupVersion, .made_at = to_rfc3339(now())}));
}

Status BackupWriter::begin_entry(std::string_view name, uint64_t size) {
  const ArchiveHeader header = make_archive_header(std::string(name));
  archive_entry_set_mode(header.get(), AE_IFREG | 0600);
  archive_entry_set_size(header.get(), static_cast<la_int64_t>(size));
  archive_entry_set_mtime(header.get(), now().time_since_epoch() / 1s, 0);
  digest_.add(entry_line(name, size));
  return archive_.begin_member(header);
}

Status BackupWriter::write(std::string_view bytes) {
  digest_.add(bytes);
  return archive_.write(bytes);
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
  return archive_.finish();
}

Status read_backup(int descriptor,
                   const std::function<Status(const std::string& name, const ReadEntry&)>& take) {
  ArchiveReader reader({archive_read_support_filter_all, archive_read_support_format_tar},
                       {Code::invalid, kDamagedBackup});
  TRY(reader.open(descriptor));
  RunningDigest digest;
  const ReadEntry read = [&](const ByteSink& sink) {
    return reader.read_into([&](std::string_view bytes) {
      digest.add(bytes);
      return sink(bytes);
    });
  };
  for (bool is_first = true;; is_first = false) {
    archive_entry* entry = TRY(reader.next());
    if (entry == nullptr) return damaged_backup("it ends early");
    const std::string name = archive_entry_pathname(entry);
    if (!is_first && name == kDigestEntry) {
      const std::string found = digest.finish_as_hex();
      if (TRY(read_small_entry(read)) != found) return damaged_backup("its digest does not match");
      return {};
    }
    digest.add(entry_line(name, archive_entry_size(entry)));
    TRY(is_first ? check_backup_header(name, read) : take(name, read));
  }
}

}  // namespace space::backup
