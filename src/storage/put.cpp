#include <sys/stat.h>

#include <algorithm>
#include <thread>

#include "base/limits.h"
#include "storage/bulk_io.h"
#include "storage/envelope.h"
#include "storage/extents.h"
#include "storage/manifest.h"
#include "storage/page_finder.h"
#include "storage/snapshot_store.h"

namespace space::storage {
namespace {

constexpr size_t kMaxMetadataBytes = kMiB;
// The parent's references are loaded one subtree of this level at a time, which bounds memory.
constexpr int kWindowLevel = 3;
constexpr size_t kWaitingThreads = 4;
constexpr size_t kBatchChunks = 4 * kMiB / kChunkBytes;
constexpr std::array<char, kChunkBytes> kZeros{};

// One thread's new chunks, on their way into a pack.
using Batch = std::vector<EncodedChunk>;

// Stores each content once. Safe from any thread, until it is finished.
class ChunkWriter {
 public:
  ChunkWriter(ChunkStore& store, Pin& pin, std::string domain)
      : store_(store), pin_(pin), domain_(std::move(domain)), codec_(store.keys()), packs_(store) {}

  // Gives `previous` if that holds the same bytes, in whichever domain it is. Pages that `elsewhere` finds
  // are not stored again.
  Result<Ref> write(ChunkKind kind, std::string_view plain, const Ref& previous, Batch& batch,
                    const PageFinder* elsewhere = nullptr) {
    if (!previous.is_hole() && previous.domain != domain_) {
      const ChunkKey* theirs = TRY(codec_.current_key(previous.domain, kind));
      if (theirs->name(plain) == previous.id && TRY(inherit(previous))) return previous;
    }
    const ChunkKey* key = TRY(codec_.current_key(domain_, kind));
    Ref ref{.domain = domain_, .id = key->name(plain)};
    if (ref.id == previous.id && TRY(inherit(previous))) return previous;
    if (TRY(store_.claim(pin_, ref))) return ref;
    if (elsewhere != nullptr) ref.pieces = TRY(write_patchwork(plain, *elsewhere, batch));
    if (!ref.pieces.empty() || !is_first(ref.id)) return ref;
    batch.push_back({&key->sealing, ref.id, TRY(ChunkCodec::encode(*key, ref.id, plain))});
    if (batch.size() >= kBatchChunks) TRY(send(batch));
    return ref;
  }

  Status send(Batch& batch) { return packs_.add(std::exchange(batch, {})); }

  ChunkStore& store() { return store_; }

  // Gives the bytes that were added.
  Result<uint64_t> finish() {
    TRY(packs_.flush());
    return packs_.written_bytes();
  }

 private:
  Result<bool> inherit(const Ref& ref) {
    if (ref.pieces.empty()) return store_.inherit(pin_, ref);
    for (const Piece& piece : ref.pieces) {
      if (!piece.domain.empty() && !TRY(store_.inherit(pin_, {piece.domain, piece.id}))) return false;
    }
    return true;
  }

  // Gives no pieces if no page is found. The other pages are stored as a chunk with zeros for those that are.
  Result<std::vector<Piece>> write_patchwork(std::string_view plain, const PageFinder& elsewhere,
                                             Batch& batch) {
    std::vector<Piece> pieces;
    std::vector<uint8_t> own_pages;
    for (uint8_t page = 0; page < kPiecesInChunk; ++page) {
      if (page_of(plain, page) == page_of({kZeros.data(), kZeros.size()}, page)) continue;
      std::optional<Piece> found = elsewhere.find(page_of(plain, page));
      if (found) {
        pieces.resize(kPiecesInChunk);
        pieces[page] = std::move(*found);
      } else {
        own_pages.push_back(page);
      }
    }
    if (pieces.empty() || own_pages.empty()) return pieces;
    std::string rest(kChunkBytes, '\0');
    for (const uint8_t page : own_pages) page_of(plain, page).copy(&rest[page * kPieceBytes], kPieceBytes);
    const Ref own = TRY(write(ChunkKind::data, rest, Ref(), batch));
    for (const uint8_t page : own_pages) pieces[page] = {own.domain, own.id, page};
    return pieces;
  }

  bool is_first(const ChunkId& id) {
    const std::scoped_lock lock(mutex_);
    return written_.insert(id).second;
  }

  ChunkStore& store_;
  Pin& pin_;
  const std::string domain_;
  ChunkCodec codec_;
  PackWriter packs_;
  std::mutex mutex_;
  ChunkSet written_;
};

struct Source {
  Fd file;
  uint64_t size = 0;
  Ranges data;
  Ranges changed = Ranges::everything();  // Elsewhere the parent's tree is taken as it is.
  Ref parent;
  PageFinder* noted_in = nullptr;
  const PageFinder* elsewhere = nullptr;
};

// What one thread works with.
struct Worker {
  Batch batch;
  BulkBuffer buffer;
  uint64_t buffered_from = 0;
  uint64_t buffered_to = 0;
};

// Makes one file's tree from the bottom up.
class TreeBuilder {
 public:
  TreeBuilder(ChunkReader& reader, ChunkWriter& writer, const Source& source, std::stop_token stop)
      : reader_(reader), writer_(writer), source_(source), stop_(std::move(stop)) {}

  Result<Ref> build() {
    TRY(load_parent({.ref = source_.parent}, kTopLevel, kWindowLevel));
    return build_alone(0, kTopLevel);
  }

  uint64_t read_bytes() const { return read_bytes_; }

 private:
  bool is_changed(uint64_t offset, int level) const {
    return source_.changed.overlaps(offset, span_of(level));
  }
  bool has_data(uint64_t offset, int level) const { return source_.data.overlaps(offset, span_of(level)); }

  Status load_parent(const Place& from, int from_level, int lowest) {
    const auto note = [&](const Place& place, int level) {
      previous_.at(level)[place.offset] = place.ref;
      return level > lowest && is_changed(place.offset, level) && has_data(place.offset, level);
    };
    return walk(reader_, from, from_level, {.enter = note, .keeps_patchworks_whole = true});
  }

  Result<Ref> build_alone(uint64_t offset, int level) {
    Worker worker;
    Ref ref = TRY(build(offset, level, worker));
    TRY(writer_.send(worker.batch));
    return ref;
  }

  // Only here do several threads work, and meanwhile `previous_` does not change.
  Result<Node> build_window(const Place& previous) {
    constexpr int kBelow = kWindowLevel - 1;
    for (int level = 0; level <= kBelow; ++level) previous_.at(level).clear();
    TRY(load_parent(previous, kWindowLevel, 0));
    const auto offset_of = [&](size_t k) { return previous.offset + (k * span_of(kBelow)); };
    size_t busy = 0;
    for (size_t k = 0; k < kFanOut; ++k)
      busy += is_changed(offset_of(k), kBelow) && has_data(offset_of(k), kBelow) ? 1 : 0;
    Node node;
    // More than there are processors, since some wait for the file and some for the store.
    const size_t threads = std::min<size_t>(busy, std::thread::hardware_concurrency() + kWaitingThreads);
    TRY(writer_.store().share_out(kFanOut, threads, [&](size_t k) -> Status {
      node[k] = TRY(build_alone(offset_of(k), kBelow));
      return {};
    }));
    return node;
  }

  Result<Ref> build(uint64_t offset, int level, Worker& worker) {
    const auto found = previous_.at(level).find(offset);
    Ref previous = found == previous_.at(level).end() ? Ref() : found->second;
    if (!is_changed(offset, level)) return previous;
    if (!has_data(offset, level)) return Ref();
    if (level == 0) return build_chunk(offset, previous, worker);

    Node node;
    if (level == kWindowLevel) {
      node = TRY(build_window({.offset = offset, .ref = previous}));
    } else {
      for (size_t k = 0; k < kFanOut; ++k)
        node[k] = TRY(build(offset + (k * span_of(level - 1)), level - 1, worker));
    }
    if (std::ranges::all_of(node, &Ref::is_hole)) return Ref();
    return writer_.write(ChunkKind::tree, encode_node(node, level), previous, worker.batch);
  }

  // With the chunks that follow and are needed too.
  Status read_from(uint64_t offset, Worker& worker) {
    static_assert(span_of(1) == BulkBuffer::kBytes);
    uint64_t end = offset + kChunkBytes;
    while (end % span_of(1) != 0 && is_changed(end, 0) && has_data(end, 0)) end += kChunkBytes;
    const std::span room = worker.buffer.bytes().first(end - offset);
    const size_t got = TRY(read_aligned(source_.file.get(), room, offset));
    // The last chunk is filled up with zeros, so that a tree does not depend on its file's size.
    std::ranges::fill(room.subspan(got), 0);
    read_bytes_ += got;
    worker.buffered_from = offset;
    worker.buffered_to = end;
    return {};
  }

  Result<Ref> build_chunk(uint64_t offset, const Ref& previous, Worker& worker) {
    TRY(check_not_stopped(stop_));
    if (offset >= worker.buffered_to) TRY(read_from(offset, worker));
    const std::string_view plain(&worker.buffer.bytes()[offset - worker.buffered_from], kChunkBytes);
    if (plain == std::string_view(kZeros.data(), kZeros.size())) return Ref();
    Ref ref = TRY(writer_.write(ChunkKind::data, plain, previous, worker.batch, source_.elsewhere));
    if (source_.noted_in != nullptr && ref.pieces.empty()) source_.noted_in->note(plain, ref);
    return ref;
  }

  ChunkReader& reader_;
  ChunkWriter& writer_;
  const Source& source_;
  const std::stop_token stop_;
  std::array<std::map<uint64_t, Ref>, kTopLevel + 1> previous_;  // By level and offset.
  std::atomic<uint64_t> read_bytes_ = 0;
};

struct Parent {
  Root root;
  fs::path folder;  // Empty if its extents must not be relied on.
};

// A subtree that is taken unread brings its damage along. So a parent is checked against the index once,
// and if chunks of it are missing, everything is read again.
Result<Parent> find_parent(ChunkStore& store, Pin& pin, const PutRequest& request) {
  const std::optional<Root> root =
      request.parent ? TRY(pin_relative(store, pin, request.parent->id)) : std::nullopt;
  if (!root) return Parent();
  if (store.is_known_whole(root->id)) return Parent{.root = *root, .folder = request.parent->folder};

  const uint64_t damage_count = store.damage_count();
  bool whole = true;
  const auto probe = [&](const Place& place, int /*level*/) -> Result<bool> {
    whole = TRY(store.inherit(pin, place.ref)) && whole;
    return true;
  };
  ChunkReader reader(store, request.stop);
  for (const StoredFile& file : root->files) {
    const Status walked = walk(reader, {.ref = file.tree}, kTopLevel, {.enter = probe});
    if (!walked && is_damage(walked.error())) return Parent();
    TRY(walked);
  }
  if (whole) store.note_whole(root->id, damage_count);
  return Parent{.root = *root, .folder = whole ? request.parent->folder : fs::path()};
}

Result<Source> open_source(const fs::path& folder, const std::string& name, const Parent& parent) {
  TRY(check_plain_name("the file name", name));
  Source source;
  source.file = TRY(open_file(folder / name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK));
  struct stat status{};
  TRY(check(::fstat(source.file.get(), &status), "stat ", folder / name));
  source.size = status.st_size;
  if (!S_ISREG(status.st_mode)) return fail(Code::invalid, folder / name, " is not a regular file");
  if (source.size > span_of(kTopLevel)) {
    return fail(Code::too_large, folder / name, " is larger than ", span_of(kTopLevel) / kGiB, " GiB");
  }
  if (const StoredFile* before = parent.root.find(name)) {
    source.parent = before->tree;
    if (!parent.folder.empty()) {
      const auto local = open_file(parent.folder / name, O_RDONLY);
      if (local && file_size(local->get()) == before->size) {
        source.changed = changed_ranges(source.file.get(), local->get());
      }
    }
  }
  source.data = TRY(data_ranges(source.file.get()));
  if (name != kMemoryName) bypass_page_cache(source.file.get());
  return source;
}

Status check_request(const PutRequest& request) {
  TRY(root_name(request.id));
  TRY(check_plain_name("the key domain", request.domain));
  if (request.domain.starts_with('_'))
    return fail(Code::invalid, "key domains that start with '_' are reserved");
  if (request.metadata.size() > kMaxMetadataBytes) {
    return fail(Code::too_large, "its metadata is larger than ", kMaxMetadataBytes, " bytes");
  }
  return {};
}

Result<PutReport> put_snapshot(ChunkStore& store, const PutRequest& request) {
  TRY(check_request(request));
  // A key is made only where there is no data yet, so both come before the first pack.
  TRY(store.keys().current(kStructureDomain));
  Root root{.id = request.id, .domain = request.domain};
  TRY(root.seal_metadata(store.keys(), request.metadata));

  const std::shared_ptr<Pin> pin = store.new_writers_pin();
  const uint64_t damage_count = store.damage_count();
  const Parent parent = TRY(find_parent(store, *pin, request));
  ChunkReader reader(store, request.stop);
  ChunkWriter writer(store, *pin, request.domain);
  PutReport report;
  PageFinder disks_pages;
  // By name, so the disk comes before the memory.
  for (const std::string& name : TRY(list_folder(request.folder))) {
    Source source = TRY(open_source(request.folder, name, parent));
    if (name == kDiskName && path_exists(request.folder / kMemoryName)) source.noted_in = &disks_pages;
    if (name == kMemoryName) {
      disks_pages.finish();
      source.elsewhere = &disks_pages;
    }
    TreeBuilder builder(reader, writer, source, request.stop);
    const Ref tree = TRY(builder.build());
    root.files.push_back({.name = name, .size = source.size, .tree = tree});
    report.read_bytes += builder.read_bytes();
  }
  report.added_bytes = TRY(writer.finish());
  TRY(check_not_stopped(request.stop));
  report.added_bytes += TRY(write_root(store, root));
  store.note_whole(root.id, damage_count);
  return report;
}

}  // namespace

Result<PutReport> SnapshotStore::put(const PutRequest& request) {
  return context(put_snapshot(*chunks_, request), "store snapshot ", printable(request.id));
}

}  // namespace space::storage
