// libarchive, with this project's errors and ownership. Each caller names its formats and filters, so that it
// accepts, and the guest's agent links, no others.
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include <functional>
#include <memory>
#include <span>

#include "base/result.h"
#include "base/stream.h"

namespace space {

// Gives the next piece, which lasts until the next call. The last is empty.
using PieceSource = std::function<Result<std::string_view>()>;

// Such as archive_read_support_format_tar.
using ArchiveOption = int (*)(archive*);

using ArchiveHeader = std::unique_ptr<archive_entry, decltype(&archive_entry_free)>;
ArchiveHeader make_archive_header(const std::string& path);

class ArchiveReader {
 public:
  // The library's reason for a failure follows the message of `complaint`.
  ArchiveReader(std::initializer_list<ArchiveOption> accepted, Error complaint);
  ArchiveReader(const ArchiveReader&) = delete;
  ArchiveReader& operator=(const ArchiveReader&) = delete;

  Status open(PieceSource source);
  Status open(int descriptor);
  // The bytes must outlive the reader.
  Status open_bytes(std::string_view bytes);

  // Null after the last member.
  Result<archive_entry*> next();
  // These two read the present member. The first fills the buffer, unless the member ends first.
  Result<size_t> read(std::span<char> buffer);
  Status read_into(const ByteSink& sink);

  // For the library's other calls.
  archive* get() const { return archive_.get(); }
  Status verdict(la_ssize_t returned) const;

 private:
  Error complaint_;
  PieceSource source_;
  Status fetched_;
  std::unique_ptr<archive, decltype(&archive_free)> archive_{archive_read_new(), archive_free};
};

// An archive that is dropped before finish() gets no ending, which would make it look whole.
class ArchiveWriter {
 public:
  explicit ArchiveWriter(ByteSink sink) : sink_(std::move(sink)) {}
  ArchiveWriter(const ArchiveWriter&) = delete;
  ArchiveWriter& operator=(const ArchiveWriter&) = delete;
  ~ArchiveWriter() { sent_ = fail(Code::conflict, "the archive was given up"); }

  Status open(ArchiveOption format);
  Status begin_member(const ArchiveHeader& header);
  Status write(std::string_view bytes);
  Status finish();

 private:
  Status verdict(la_ssize_t returned) const;

  ByteSink sink_;
  Status sent_;
  std::unique_ptr<archive, decltype(&archive_free)> archive_{archive_write_new(), archive_free};
};

}  // namespace space
