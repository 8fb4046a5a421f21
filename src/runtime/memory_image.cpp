#include "runtime/memory_image.h"

#include <algorithm>
#include <array>

#include "base/limits.h"

namespace space::runtime {
namespace {

constexpr uint64_t kPieceBytes = 256 * kKiB;
constexpr size_t kSetAsideChanges = 65536;
constexpr std::array<char, kPageBytes> kZeroPage{};
constexpr std::string_view kZeros(kZeroPage.data(), kPageBytes);

fs::path origin_path(const MachineSpec& spec) {
  return spec.folder / "memory-origin";
}

fs::path image_path(const MachineSpec& spec) {
  return spec.folder / "memory-latest";
}

std::vector<Range> in_pieces(const std::vector<Range>& ranges) {
  std::vector<Range> pieces;
  for (const Range& range : ranges) {
    for (uint64_t at = range.offset; at < range.end(); at += kPieceBytes) {
      pieces.push_back({at, std::min(kPieceBytes, range.end() - at)});
    }
  }
  return pieces;
}

Status read_whole(int file, std::span<char> buffer, uint64_t offset) {
  if (TRY(read_at(file, buffer, offset)) == buffer.size()) return {};
  return fail(Code::unavailable, "the VM's memory ended early");
}

Status make_image(const MachineSpec& spec, const fs::path& from) {
  const fs::path draft = concat(image_path(spec), ".draft");
  TRY(remove_tree(draft));
  TRY(path_exists(from) ? reflink(from, draft) : write_file(draft, ""));
  return rename_path(draft, image_path(spec));
}

}  // namespace

void add_page(std::vector<Range>& ranges, uint64_t offset) {
  if (ranges.empty() || ranges.back().end() != offset) ranges.push_back({offset, 0});
  ranges.back().length += kPageBytes;
}

uint64_t bytes_in(const std::vector<Range>& ranges) {
  uint64_t bytes = 0;
  for (const Range& range : ranges) bytes += range.length;
  return bytes;
}

// In pieces, because the kernel cuts a long wish short.
void start_reading(int file, const std::vector<Range>& ranges) {
  for (const Range& piece : in_pieces(ranges))
    ::posix_fadvise(file, static_cast<off_t>(piece.offset), static_cast<off_t>(piece.length),
                    POSIX_FADV_WILLNEED);
}

Result<std::vector<Range>> data_ranges(int file, uint64_t size) {
  std::vector<Range> ranges;
  for (uint64_t at = 0; at < size;) {
    const off_t data = ::lseek(file, static_cast<off_t>(at), SEEK_DATA);
    if (data < 0 && errno == ENXIO) break;
    TRY(check(data, "seek data"));
    const off_t hole = ::lseek(file, data, SEEK_HOLE);
    TRY(check(hole, "seek a hole"));
    const uint64_t start = data / kPageBytes * kPageBytes;
    if (start >= size) break;
    // At least a page, even if a hostile writer has changed the file between the two seeks.
    const uint64_t end = (std::max(hole, data + 1) + kPageBytes - 1) / kPageBytes * kPageBytes;
    at = std::min(end, size);
    ranges.push_back({start, at - start});
  }
  return ranges;
}

Status write_back_file(int file) {
  return check(
      ::sync_file_range(file, 0, 0,
                        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER),
      "write back");
}

Status MemoryImage::begin(const MachineSpec& spec, const std::optional<fs::path>& origin) {
  TRY(remove_tree(image_path(spec)));
  TRY(remove_tree(origin_path(spec)));
  if (!origin) return {};
  return check(::link(origin->c_str(), origin_path(spec).c_str()), "link ", *origin);
}

// A reflink shares the blocks and none of the cache.
Status MemoryImage::forget_cache(const MachineSpec& spec) {
  if (!path_exists(image_path(spec))) return {};
  // An old failure would fail the reflink too.
  std::ignore = write_back_file(TRY(open_file(image_path(spec), O_RDONLY)).get());
  return make_image(spec, image_path(spec));
}

Result<MemoryImage> MemoryImage::open(const MachineSpec& spec, uint64_t bytes) {
  MemoryImage image;
  image.room_ = spec.room;
  image.path_ = image_path(spec);
  image.size_ = bytes;
  if (!path_exists(image.path_)) TRY(make_image(spec, origin_path(spec)));
  image.file_ = TRY(open_file(image.path_, O_RDWR));
  if (TRY(file_size(image.file_.get())) != bytes)
    TRY(check(::ftruncate(image.file_.get(), static_cast<off_t>(bytes)), "size ", image.path_));
  // Reading ahead would cache much that is never compared.
  ::posix_fadvise(image.file_.get(), 0, 0, POSIX_FADV_RANDOM);
  image.changed_bytes_.reserve(kSetAsideBytes);
  image.set_aside_.resize(image.size_ / kPageBytes);
  return image;
}

Status MemoryImage::expect(const std::vector<Range>& ranges) const {
  return room_->expect_writes(bytes_in(ranges));
}

Status MemoryImage::warm(const std::vector<Range>& ranges) const {
  start_reading(file_.get(), ranges);
  std::array<char, 1> last{};
  for (const Range& piece : in_pieces(ranges)) TRY(read_whole(file_.get(), last, piece.end() - 1));
  return {};
}

Result<bool> MemoryImage::matches(int source, uint64_t base, uint64_t offset) const {
  std::array<char, kPageBytes> present{};
  std::array<char, kPageBytes> previous{};
  TRY(read_whole(source, present, base + offset));
  TRY(read_whole(file_.get(), previous, offset));
  return present == previous;
}

Status MemoryImage::offer(int source, uint64_t base, const std::vector<Range>& ranges) {
  std::string present(kPieceBytes, '\0');
  std::string previous(kPieceBytes, '\0');
  // Pages are compared with the file, so it must hold all that was offered before.
  TRY(write_changes());
  for (const Range& piece : in_pieces(ranges)) {
    TRY(read_whole(source, {present.data(), piece.length}, base + piece.offset));
    TRY(read_whole(file_.get(), {previous.data(), piece.length}, piece.offset));
    for (uint64_t at = 0; at < piece.length; at += kPageBytes) {
      const std::string_view page(&present[at], kPageBytes);
      if (page != std::string_view(&previous[at], kPageBytes)) TRY(set_aside(piece.offset + at, page));
    }
  }
  return {};
}

Status MemoryImage::offer_page(uint64_t offset, std::string_view page) {
  if (may_hold_data_.empty()) {
    may_hold_data_.resize(size_ / kPageBytes);
    for (const Range& range : TRY(held_ranges())) {
      for (uint64_t at = range.offset; at < range.end(); at += kPageBytes)
        may_hold_data_[at / kPageBytes] = true;
    }
  }
  if (page.empty()) page = kZeros;
  if (!is_set_aside(offset)) {
    // Reading a hole would fill the page cache with zeros.
    std::array<char, kPageBytes> previous{};
    if (may_hold_data_[offset / kPageBytes]) TRY(read_whole(file_.get(), previous, offset));
    if (page == std::string_view(previous.data(), kPageBytes)) return {};
  }
  return set_aside(offset, page);
}

Status MemoryImage::set_aside(uint64_t offset, std::string_view page) {
  const bool is_zeros = page == kZeros;
  if (changes_.empty() || changes_.back().is_zeros != is_zeros || changes_.back().range.end() != offset)
    changes_.push_back({{offset, 0}, is_zeros});
  changes_.back().range.length += kPageBytes;
  if (!is_zeros) changed_bytes_ += page;
  set_aside_[offset / kPageBytes] = true;
  if (!may_hold_data_.empty()) may_hold_data_[offset / kPageBytes] = true;
  if (changed_bytes_.size() < kSetAsideBytes && changes_.size() < kSetAsideChanges) return {};
  return write_changes();
}

Status MemoryImage::write_changes() {
  if (changes_.empty()) return {};
  TRY(room_->before_write(changed_bytes_.size()));
  std::string_view bytes = changed_bytes_;
  for (const auto& [range, is_zeros] : changes_) {
    if (is_zeros) {
      TRY(check(::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                            static_cast<off_t>(range.offset), static_cast<off_t>(range.length)),
                "punch a hole in ", path_));
    } else {
      TRY(context(write_at(file_.get(), bytes.substr(0, range.length), range.offset), path_));
      bytes.remove_prefix(range.length);
    }
  }
  changes_.clear();
  changed_bytes_.clear();
  set_aside_.assign(set_aside_.size(), false);
  return {};
}

Status MemoryImage::save_as(const fs::path& path) {
  TRY(write_changes());
  TRY(reflink(path_, path));
  // The reflink fails only for an error that nobody has been told of.
  return context(write_back_file(file_.get()), path_);
}

}  // namespace space::runtime
