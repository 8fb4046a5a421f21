#include <algorithm>

#include "base/limits.h"
#include "base/undo.h"
#include "storage/bulk_io.h"
#include "storage/envelope.h"
#include "storage/manifest.h"
#include "storage/snapshot_store.h"

namespace space::storage {
namespace {

constexpr uint64_t kWriteBackBytes = 32 * kMiB;

struct Target {
  int file = -1;
  int direct = -1;  // The same file past the page cache, unless it is wanted there.
};

// Joins one thread's chunks into few writes.
class JoiningWriter {
 public:
  explicit JoiningWriter(Target target) : target_(target) {}

  Status write(std::string_view bytes, uint64_t offset) {
    if (offset != offset_ + size_ || size_ + bytes.size() > BulkBuffer::kBytes) TRY(flush());
    if (size_ == 0) offset_ = offset;
    size_ += bytes.copy(buffer_.bytes().data() + size_, bytes.size());
    return {};
  }

  Status flush() {
    const std::string_view bytes(buffer_.bytes().data(), std::exchange(size_, 0));
    if (target_.direct >= 0 && bytes.size() >= kLeastDirectBytes && bytes.size() % kDirectAlignment == 0)
      return write_aligned(target_.direct, bytes, offset_);
    // The disk works on what came before, and not all at the end.
    if (offset_ / kWriteBackBytes != (offset_ + bytes.size()) / kWriteBackBytes)
      ::sync_file_range(target_.file, 0, static_cast<off_t>(offset_), SYNC_FILE_RANGE_WRITE);
    return write_at(target_.file, bytes, offset_);
  }

 private:
  Target target_;
  BulkBuffer buffer_;
  uint64_t offset_ = 0;
  size_t size_ = 0;
};

// Direct writes from several threads would leave the file in many extents, and each slows every reflink.
void allocate_long_stretches(int file, std::span<const Place> places, uint64_t size) {
  const auto apart = [](const Place& left, const Place& right) {
    return left.length > 0 || right.length > 0 || right.offset != left.offset + kChunkBytes;
  };
  for (auto first = places.begin(); first != places.end();) {
    const auto last = std::min(std::adjacent_find(first, places.end(), apart), places.end() - 1);
    const uint64_t end = std::min(last->offset + kChunkBytes, size);
    if (end > first->offset + BulkBuffer::kBytes)
      ::fallocate(file, 0, static_cast<off_t>(first->offset), static_cast<off_t>(end - first->offset));
    first = last + 1;
  }
}

// Turns the file, whose content is the tree `held`, into `wanted`.
Status rewrite(ChunkReader& reader, Target target, const Ref& held, const StoredFile& wanted) {
  const int file = target.file;
  TRY(check(::ftruncate(file, static_cast<off_t>(wanted.size)), "set the size"));
  const auto punch = [&](const Place& place, int level) -> Result<bool> {
    if (!place.ref.is_hole()) return true;
    TRY(check(::fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(place.offset),
                          static_cast<off_t>(place.length > 0 ? place.length : span_of(level))),
              "punch a hole"));
    return false;
  };
  const auto fill = [&](std::span<const Place> places) {
    if (target.direct >= 0) allocate_long_stretches(file, places, wanted.size);
    return reader.read_by_request(refs_of(places), [&] {
      const auto writer = std::make_shared<JoiningWriter>(target);
      const auto take = [&, writer](size_t position, std::string_view chunk) {
        const Place& place = places[position];
        if (place.length > 0) chunk = chunk.substr(std::min<size_t>(place.from, chunk.size()), place.length);
        return writer->write(chunk.substr(0, wanted.size - std::min(wanted.size, place.offset)),
                             place.offset);
      };
      return ChunkReader::Taker{take, [writer] { return writer->flush(); }};
    });
  };
  TRY(walk(reader, {.ref = wanted.tree, .other = held}, kTopLevel, {.enter = punch, .chunks = fill}));
  return check(::fsync(file), "sync");
}

// The file is a clone of `local` if there is one, and otherwise empty.
Status restore(ChunkReader& reader, Target target, const StoredFile* local, const StoredFile& wanted) {
  if (local != nullptr && file_size(target.file) == local->size) {
    Status done = rewrite(reader, target, local->tree, wanted);
    // The damage may be in the relative's manifest alone.
    if (done || !is_damage(done.error())) return done;
  }
  TRY(check(::ftruncate(target.file, 0), "empty it"));
  return rewrite(reader, target, Ref(), wanted);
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
    const Fd direct = wanted.name == kMemoryName ? Fd() : TRY(open_file(path, O_WRONLY));
    if (direct) bypass_page_cache(direct.get());
    TRY(context(restore(reader, {file.get(), direct.get()}, base, wanted), path));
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
