#include <algorithm>

#include "base/limits.h"
#include "base/undo.h"
#include "storage/envelope.h"
#include "storage/manifest.h"
#include "storage/snapshot_store.h"

namespace space::storage {
namespace {

constexpr uint64_t kWriteBackBytes = 32 * kMiB;

// Turns `file`, whose content is the tree `held`, into `wanted`.
Status rewrite(ChunkReader& reader, int file, const Ref& held, const StoredFile& wanted) {
  TRY(check(::ftruncate(file, static_cast<off_t>(wanted.size)), "set the size"));
  const auto punch = [&](const Place& place, int level) -> Result<bool> {
    if (!place.ref.is_hole()) return true;
    TRY(check(::fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(place.offset),
                          static_cast<off_t>(span_of(level))),
              "punch a hole"));
    return false;
  };
  const auto fill = [&](std::span<const Place> places) {
    return read_chunks(reader, places, [&](size_t position, std::string_view chunk) {
      const uint64_t offset = places[position].offset;
      // The disk works on what came before, and not all at the end.
      if (offset % kWriteBackBytes == 0 && offset > 0)
        ::sync_file_range(file, 0, static_cast<off_t>(offset), SYNC_FILE_RANGE_WRITE);
      return write_at(file, chunk.substr(0, wanted.size - std::min(wanted.size, offset)), offset);
    });
  };
  TRY(walk(reader, {.ref = wanted.tree, .other = held}, kTopLevel, {.enter = punch, .chunks = fill}));
  return check(::fsync(file), "sync");
}

// `file` is a clone of `local` if there is one, and otherwise empty.
Status restore(ChunkReader& reader, int file, const StoredFile* local, const StoredFile& wanted) {
  if (local != nullptr && file_size(file) == local->size) {
    Status done = rewrite(reader, file, local->tree, wanted);
    // The damage may be in the relative's manifest alone.
    if (done || !is_damage(done.error())) return done;
  }
  TRY(check(::ftruncate(file, 0), "empty it"));
  return rewrite(reader, file, Ref(), wanted);
}

Status get_snapshot(ChunkStore& store, std::string_view id, const fs::path& into,
                    const std::optional<Relative>& relative, const std::stop_token& stop) {
  const std::shared_ptr<Pin> pin = store.new_pin();
  const Root root = TRY(read_and_pin_root(store, *pin, id));
  // Without the domain's key nothing is restored, even if the relative has every chunk.
  TRY(root.open_metadata(store.keys()));
  std::optional<Root> local;
  if (relative && !relative->folder.empty()) local = TRY(pin_relative(store, *pin, relative->id));

  TRY(make_folder(into));
  std::vector<fs::path> made;
  Undo discard([&] {
    for (const fs::path& path : made) ::unlink(path.c_str());
  });
  ChunkReader reader(store, stop);
  for (const StoredFile& wanted : root.files) {
    const fs::path path = into / wanted.name;
    const StoredFile* base = local ? local->find(wanted.name) : nullptr;
    if (base != nullptr && !reflink(relative->folder / wanted.name, path)) base = nullptr;
    if (base == nullptr) TRY(open_file(path, O_WRONLY | O_CREAT | O_EXCL));
    made.push_back(path);
    const Fd file = TRY(open_file(path, O_WRONLY));
    TRY(context(restore(reader, file.get(), base, wanted), path));
  }
  TRY(sync_path(into));
  discard.cancel();
  return {};
}

}  // namespace

Status SnapshotStore::get(std::string_view id, const fs::path& into, const std::optional<Relative>& relative,
                          const std::stop_token& stop) {
  return context(get_snapshot(*chunks_, id, into, relative, stop), "fetch snapshot ", printable(id));
}

}  // namespace space::storage
