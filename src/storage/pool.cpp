#include "storage/pool.h"

#include "base/limits.h"
#include "base/log.h"
#include "base/undo.h"
#include "storage/extents.h"

namespace space::storage {
namespace {

constexpr std::string_view kBootIdFile = "/proc/sys/kernel/random/boot_id";

// What guests may write between the look that finds the pool short and their standing still.
constexpr uint64_t kLeastHoldLevel = 256 * kMiB;
constexpr uint64_t kHoldLevelPerWriter = 32 * kMiB;
// Held guests run again, and the server writes, only with this much more.
constexpr uint64_t kReleaseMargin = 64 * kMiB;
constexpr uint64_t kResizeStep = 256 * kMiB;
constexpr uint64_t kSmallestResize = 16 * kMiB;
// The pool cannot grow while it shrinks.
constexpr uint64_t kLargestShrink = kGiB;

uint64_t above(uint64_t amount, uint64_t level) {
  return amount - std::min(amount, level);
}

// What can be written into the pool as it is.
uint64_t usable(const Pool::Room& room) {
  return room.is_set_aside ? room.pool : std::min(room.pool, above(room.host, Pool::kLeftToHost));
}

// The same, once it has grown as far as it may.
uint64_t attainable(const Pool::Room& room) {
  return (room.is_set_aside ? room.pool : 0) + above(room.host, Pool::kLeftToHost);
}

Failure too_little(uint64_t available, uint64_t bytes) {
  if (available == 0) return fail(Code::no_capacity, "not enough disk: the host's disk is full");
  return fail(Code::no_capacity, "not enough disk: this needs up to ", (bytes + kMiB - 1) / kMiB,
              " MiB, and the host's disk has room for ", available / kMiB);
}

}  // namespace

Result<Pool> Pool::open(Options options) {
  Pool pool(std::move(options));
  log::if_failed(pool.adjust(), "size the pool");
  for (const fs::path& folder : {pool.images(), pool.machines(), pool.snapshots()}) TRY(make_folder(folder));
  return pool;
}

uint64_t Pool::hold_level() const {
  return kLeastHoldLevel + (*writers_ * kHoldLevelPerWriter);
}

// What the pool is about to give back counts, so that dropping a file shows at once.
uint64_t Pool::free_for_new_work(const Room& room) const {
  return room.host + (room.is_set_aside ? above(room.pool, hold_level() + kHeadroom) : 0);
}

Status Pool::require_room(uint64_t bytes) const {
  const Room room = TRY(options_.measure());
  if (const uint64_t free = free_for_new_work(room); free < options_.min_free_bytes) {
    return fail(Code::no_capacity, "not enough disk: the data folder has ", free / kMiB,
                " MiB free, and min_free_disk_mib is ", options_.min_free_bytes / kMiB);
  }
  const uint64_t available = above(attainable(room), hold_level() + kReleaseMargin);
  return available > bytes ? Status() : too_little(available, bytes);
}

Status Pool::make_room(uint64_t bytes) const {
  const uint64_t level = hold_level() + kReleaseMargin;
  const Room room = TRY(options_.measure());
  if (usable(room) >= level + bytes) return {};
  if (!options_.resize || attainable(room) < level + bytes)
    return too_little(above(attainable(room), level), bytes);
  const Status grown = options_.resize(std::min(attainable(room), hold_level() + kHeadroom + bytes));
  return grown || grown.error().code != Code::disk_full ? grown : too_little(0, bytes);
}

bool Pool::is_tight() const {
  const Result<Room> room = options_.measure();
  return room && free_for_new_work(*room) < 2 * options_.min_free_bytes;
}

bool Pool::is_short(bool was_short, size_t writers) const {
  *writers_ = writers;
  const Result<Room> room = options_.measure();
  return !room || usable(*room) < hold_level() + (was_short ? kReleaseMargin : 0);
}

Status Pool::adjust() const {
  if (!options_.resize) return {};
  const Room room = TRY(options_.measure());
  const uint64_t wanted = hold_level() + kHeadroom;
  const bool host_needs_it = room.host < std::max(2 * options_.min_free_bytes, 2 * kLeftToHost);
  if (room.pool > wanted + (host_needs_it ? kSmallestResize : kResizeStep))
    return options_.resize(std::max(wanted, above(room.pool, kLargestShrink)));
  const uint64_t possible = std::min(wanted, attainable(room));
  // An image that the host has not yet backed shows no room, and may have some to give for that.
  const bool grows = room.pool + kResizeStep < wanted && possible >= room.pool + kSmallestResize;
  return grows || room.pool == 0 ? options_.resize(possible) : Status();
}

// Leaves holes where `from` has them.
Status Pool::copy_data(int from, int to) const {
  TRY(check(::ftruncate(to, static_cast<off_t>(TRY(file_size(from)))), "set the size"));
  const Ranges data = TRY(data_ranges(from));
  std::string buffer(kMiB, '\0');
  for (const auto& [begin, end] : data.all()) {
    for (uint64_t at = begin; at < end;) {
      const size_t size = TRY(read_at(from, std::span(buffer).first(std::min(kMiB, end - at)), at));
      if (size == 0) return fail(Code::internal, "the file shrank");
      TRY(make_room(size));
      TRY(write_at(to, {buffer.data(), size}, at));
      at += size;
    }
  }
  return check(::fsync(to), "sync");
}

Status Pool::import_file(const fs::path& from, const fs::path& to) const {
  const fs::path draft = concat(to, ".draft");
  const Fd source = TRY(open_file(from, O_RDONLY));
  const Fd copy = TRY(open_file(draft, O_WRONLY | O_CREAT | O_TRUNC, 0644));
  Undo discard([&] { ::unlink(draft.c_str()); });
  TRY(context(copy_data(source.get(), copy.get()), "copy ", from, " into the pool"));
  TRY(rename_path(draft, to));
  discard.cancel();
  return {};
}

Result<bool> Pool::host_restarted() const {
  return read_file(options_.folder / "boot_id").value_or("") != TRY(read_file(kBootIdFile));
}

Status Pool::note_boot() const {
  if (!TRY(host_restarted())) return {};
  return replace_file(options_.folder / "boot_id", TRY(read_file(kBootIdFile)));
}

}  // namespace space::storage
