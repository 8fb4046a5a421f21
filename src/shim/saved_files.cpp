#include "shim/saved_files.h"

#include <linux/fs.h>
#include <sys/ioctl.h>

#include "base/limits.h"
#include "shim/messages.h"
#include "shim/pages.h"

namespace space::shim {
namespace {

using Lengths = std::array<uint64_t, 4>;

constexpr size_t kTarBlockBytes = 512;
constexpr std::array kPartNames{"_pages.img", "_fscheckpoint.pb", "_multitar.img", "_pages_meta.img"};

}  // namespace

Result<Fd> unnamed_file(const fs::path& folder) {
  return open_file(folder, O_RDWR | O_TMPFILE, 0644);
}

Result<FileListing> FileListing::make(const fs::path& folder) {
  FileListing listing;
  for (Fd& part : listing.parts) part = TRY(unnamed_file(folder));
  return listing;
}

Result<size_t> FileListing::digest() const {
  size_t digest = 0;
  std::array<char, 64 * kKiB> piece;
  for (const Fd& part : parts) {
    for (uint64_t at = 0; const size_t got = TRY(read_at(part.get(), piece, at)); at += got) {
      for (size_t block = 0; block < got; block += kTarBlockBytes)
        digest +=
            std::hash<std::string_view>()(std::string_view(piece.data(), got).substr(block, kTarBlockBytes));
    }
  }
  return digest;
}

Result<Fd> join_saved_files(const fs::path& folder, int store, const FileListing& listing) {
  Fd saved = TRY(unnamed_file(folder));
  TRY(check(::ioctl(saved.get(), FICLONE, store), "reflink the guest's files"));
  Lengths lengths{TRY(file_size(store))};
  TRY(check(::lseek(saved.get(), static_cast<off_t>(lengths[0]), SEEK_SET), "seek"));
  std::array<char, 64 * kKiB> piece;
  for (size_t part = 0; part < listing.parts.size(); ++part) {
    // Not by reflink, which would wait for the disk.
    for (uint64_t& at = lengths.at(part + 1);
         const size_t got = TRY(read_at(listing.parts.at(part).get(), piece, at)); at += got)
      TRY(write_all(saved.get(), {piece.data(), got}));
  }
  TRY(write_all(saved.get(), {reinterpret_cast<const char*>(lengths.data()), sizeof lengths}));
  return saved;
}

Status publish_saved_files(const fs::path& folder, int saved) {
  const fs::path draft = folder / "draft";
  TRY(check(::fsync(saved), "write the guest's files to the disk"));
  ::unlink(draft.c_str());
  TRY(check(
      ::linkat(AT_FDCWD, concat("/proc/self/fd/", saved).c_str(), AT_FDCWD, draft.c_str(), AT_SYMLINK_FOLLOW),
      "name ", draft));
  TRY(rename_path(draft, folder / kSavedFilesName));
  return sync_path(folder);
}

Result<std::vector<fs::path>> split_saved_files(int saved, const fs::path& prefix) {
  const Failure damaged = fail(Code::corrupt, "the snapshot's files are damaged");
  const uint64_t size = TRY(file_size(saved));
  Lengths lengths{};
  if (size < sizeof lengths) return damaged;
  TRY(read_at(saved, {reinterpret_cast<char*>(lengths.data()), sizeof lengths}, size - sizeof lengths));
  std::array<Span, lengths.size()> spans;
  uint64_t at = 0;
  for (size_t part = 0; part < spans.size(); at += lengths.at(part++)) {
    if (lengths.at(part) > size) return damaged;
    spans.at(part) = {at, lengths.at(part)};
  }
  if (at + sizeof lengths != size || lengths.back() > kLargestMapBytes) return damaged;
  std::string map(lengths.back(), '\0');
  TRY(read_at(saved, map, spans.back().offset));

  std::vector<fs::path> paths;
  for (size_t part = 0; part < spans.size(); ++part) {
    const Fd file =
        TRY(open_file(paths.emplace_back(concat(prefix, kPartNames.at(part))), O_WRONLY | O_CREAT | O_TRUNC));
    TRY(pack_pages(saved, part == 0 ? TRY(saved_spans(map, lengths[0])) : std::vector{spans.at(part)},
                   file.get()));
  }
  return paths;
}

}  // namespace space::shim
