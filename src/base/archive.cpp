#include "base/archive.h"

#include "base/limits.h"

namespace space {
namespace {

constexpr size_t kArchiveBlockBytes = 64 * kKiB;
constexpr int kTarRecordBytes = 512;

// A warning is about a name that is not in the C locale. Its bytes are kept.
bool went_well(la_ssize_t returned) {
  return returned >= ARCHIVE_OK || returned == ARCHIVE_WARN;
}

std::string trouble_of(archive* failed) {
  const char* reason = archive_error_string(failed);
  return printable(reason != nullptr ? reason : "it is damaged");
}

}  // namespace

ArchiveHeader make_archive_header(const std::string& path) {
  ArchiveHeader header(archive_entry_new(), archive_entry_free);
  archive_entry_copy_pathname(header.get(), path.c_str());
  return header;
}

ArchiveReader::ArchiveReader(std::initializer_list<ArchiveOption> accepted, Error complaint)
    : complaint_(std::move(complaint)) {
  for (const ArchiveOption accept : accepted) accept(get());
}

Status ArchiveReader::verdict(la_ssize_t returned) const {
  if (went_well(returned)) return {};
  // The library knows only that a callback failed.
  TRY(fetched_);
  return fail(complaint_.code, complaint_.message, ": ", trouble_of(get()));
}

Status ArchiveReader::open(PieceSource source) {
  source_ = std::move(source);
  const auto fetch = [](archive* /*from*/, void* reader, const void** bytes) -> la_ssize_t {
    auto& self = *static_cast<ArchiveReader*>(reader);
    const Result<std::string_view> piece = self.source_();
    if (!piece) {
      self.fetched_ = Failure(piece.error());
      return -1;
    }
    *bytes = piece->data();
    return std::ssize(*piece);
  };
  return verdict(archive_read_open(get(), this, nullptr, fetch, nullptr));
}

Status ArchiveReader::open(int descriptor) {
  return verdict(archive_read_open_fd(get(), descriptor, 4 * kArchiveBlockBytes));
}

Status ArchiveReader::open_bytes(std::string_view bytes) {
  return verdict(archive_read_open_memory(get(), bytes.data(), bytes.size()));
}

Result<archive_entry*> ArchiveReader::next() {
  archive_entry* member = nullptr;
  const int returned = archive_read_next_header(get(), &member);
  TRY(verdict(returned));
  if (returned == ARCHIVE_EOF) return nullptr;
  if (archive_entry_pathname(member) == nullptr)
    return fail(complaint_.code, complaint_.message, ": a member has no name");
  return member;
}

Result<size_t> ArchiveReader::read(std::span<char> buffer) {
  const la_ssize_t size = archive_read_data(get(), buffer.data(), buffer.size());
  TRY(verdict(size < 0 ? ARCHIVE_FATAL : ARCHIVE_OK));
  return size;
}

Status ArchiveReader::read_into(const ByteSink& sink) {
  std::string piece(4 * kArchiveBlockBytes, '\0');
  while (const size_t size = TRY(read(piece))) TRY(sink({piece.data(), size}));
  return {};
}

Status ArchiveWriter::verdict(la_ssize_t returned) const {
  if (!sent_ || went_well(returned)) return sent_;
  return fail(Code::internal, "write an archive: ", trouble_of(archive_.get()));
}

Status ArchiveWriter::open(ArchiveOption format) {
  const auto send = [](archive* /*from*/, void* writer, const void* bytes, size_t size) -> la_ssize_t {
    auto& self = *static_cast<ArchiveWriter*>(writer);
    if (self.sent_) self.sent_ = self.sink_({static_cast<const char*>(bytes), size});
    return self.sent_ ? static_cast<la_ssize_t>(size) : -1;
  };
  TRY(verdict(format(archive_.get())));
  TRY(verdict(archive_write_set_bytes_per_block(archive_.get(), kArchiveBlockBytes)));
  TRY(verdict(archive_write_set_bytes_in_last_block(archive_.get(), kTarRecordBytes)));
  return verdict(archive_write_open(archive_.get(), this, nullptr, send, nullptr));
}

Status ArchiveWriter::begin_member(const ArchiveHeader& header) {
  return verdict(archive_write_header(archive_.get(), header.get()));
}

Status ArchiveWriter::write(std::string_view bytes) {
  return verdict(archive_write_data(archive_.get(), bytes.data(), bytes.size()));
}

Status ArchiveWriter::finish() {
  return verdict(archive_write_close(archive_.get()));
}

}  // namespace space
