#include "storage/pool.h"

#include <sys/statvfs.h>

#include "base/limits.h"
#include "base/undo.h"
#include "storage/extents.h"

namespace space::storage {
namespace {

constexpr std::string_view kBootIdFile = "/proc/sys/kernel/random/boot_id";

Result<uint64_t> free_bytes_at(const fs::path& path) {
  struct statvfs status{};
  TRY(check(::statvfs(path.c_str(), &status), "measure ", path));
  return status.f_bavail * status.f_frsize;
}

// Leaves holes where `from` has them.
Status copy_data(int from, int to) {
  TRY(check(::ftruncate(to, static_cast<off_t>(TRY(file_size(from)))), "set the size"));
  const Ranges data = TRY(data_ranges(from));
  std::string buffer(kMiB, '\0');
  for (const auto& [begin, end] : data.all()) {
    for (uint64_t at = begin; at < end;) {
      const size_t size = TRY(read_at(from, std::span(buffer).first(std::min(kMiB, end - at)), at));
      if (size == 0) return fail(Code::internal, "the file shrank");
      TRY(write_at(to, {buffer.data(), size}, at));
      at += size;
    }
  }
  return check(::fsync(to), "sync");
}

}  // namespace

Result<Pool> Pool::open(Options options) {
  Pool pool(std::move(options));
  for (const fs::path& folder : {pool.images(), pool.machines(), pool.snapshots()}) TRY(make_folder(folder));
  return pool;
}

Result<uint64_t> Pool::free_bytes() const {
  const uint64_t inside = TRY(free_bytes_at(options_.folder));
  return std::min(inside, TRY(free_bytes_at(options_.beneath)));
}

Status Pool::require_room() const {
  const uint64_t free = TRY(free_bytes());
  if (free >= options_.min_free_bytes) return {};
  return fail(Code::no_capacity, "not enough disk: the data folder has ", free / kMiB,
              " MiB free, and min_free_disk_mib is ", options_.min_free_bytes / kMiB);
}

bool Pool::is_tight() const {
  return free_bytes().value_or(UINT64_MAX) < 2 * options_.min_free_bytes;
}

Status Pool::import_file(const fs::path& from, const fs::path& to) {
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
  return replace_file(options_.folder / "boot_id", TRY(read_file(kBootIdFile)));
}

}  // namespace space::storage
