#include "storage/envelope.h"
#include "storage/manifest.h"
#include "storage/snapshot_store.h"

namespace space::storage {
namespace {

class Verifier {
 public:
  Verifier(ChunkStore& store, const std::stop_token& stop)
      : store_(store), stop_(stop), reader_(store, stop, [this](const Ref& ref, const Error& error) {
          bad_chunks_[ref.id] = &note(error);
        }) {}

  Result<VerifyReport> run() {
    // First, so that the scan finds all of their packs.
    const std::vector<std::string> ids = TRY(list_roots(store_));
    TRY(store_.rescan());
    TRY(check_pack_lists());
    VerifyReport report;
    std::vector<Root> roots;
    for (const std::string& id : ids) {
      Result<Root> root = read_root(store_, id);
      if (!root && root.error().code == Code::not_found) continue;
      if (root && is_abandoned(*root)) continue;
      ++report.snapshots;
      if (!root && !is_damage(root.error())) return Failure(root.error());
      if (root) {
        TRY(check_snapshot(*root));
        roots.push_back(std::move(*root));
      } else {
        note(root.error()).harmed.insert(id);
      }
    }
    // Above, what snapshots share was read once. Only with damage is each one's whole tree of interest.
    if (!bad_chunks_.empty()) {
      for (const Root& root : roots) TRY(find_harm(root));
    }
    report.chunks = seen_.size();
    for (const auto& [object, finding] : findings_) {
      report.damage.push_back({.object = object,
                               .problem = finding.problem,
                               .snapshots = {finding.harmed.begin(), finding.harmed.end()}});
    }
    return report;
  }

 private:
  struct Finding {
    std::string problem;  // The first that was met.
    std::set<std::string> harmed;
  };

  Finding& note(const Error& damage) {
    return findings_.try_emplace(damaged_object(damage), Finding{.problem = damage.message}).first->second;
  }

  // What a deleted tenant leaves, until the collector takes it.
  bool is_abandoned(const Root& root) {
    const Result<DataKey> key = store_.keys().find(root.domain, root.key_id);
    return !key && reason_of(key.error()) == kKeyDestroyed;
  }

  // The index in memory may know what the next start could not read.
  Status check_pack_lists() {
    for (const ObjectInfo& object : TRY(store_.objects().list(kPacksFolder))) {
      TRY(check_not_stopped(stop_));
      const Result<PackIndex> index = read_pack_index(store_.objects(), store_.keys(), object.name);
      if (index || index.error().code == Code::not_found) continue;
      if (!is_damage(index.error())) return Failure(index.error());
      store_.report_damage(object.name);
      unreadable_packs_[object.name] = &note(index.error());
    }
    return {};
  }

  // A key that is revoked or out of reach is a finding too: the other domains are still checked.
  Finding* key_problem(const Sealing& sealing) {
    auto [known, is_new] = keys_.try_emplace(sealing, nullptr);
    if (is_new) {
      const auto key = store_.keys().find(sealing.key_domain(), sealing.key_id);
      const std::string object = key_object_name(sealing.key_domain());
      if (!key)
        known->second =
            &note(is_damage(key.error()) ? key.error() : damaged(object, key.error().message).error());
    }
    return known->second;
  }

  Status check_snapshot(const Root& root) {
    if (Finding* finding = key_problem({.domain = root.domain, .key_id = root.key_id})) {
      finding->harmed.insert(root.id);
    } else if (const auto metadata = root.open_metadata(store_.keys()); !metadata) {
      if (!is_damage(metadata.error())) return Failure(metadata.error());
      note(metadata.error()).harmed.insert(root.id);
    }
    const auto enter = [&](const Place& place, int /*level*/) {
      return seen_.insert(place.ref.id).second && is_worth_reading(place.ref);
    };
    const auto read = [&](std::span<const Place> places) {
      return reader_.read(refs_of(places),
                          [](size_t /*position*/, std::string_view /*chunk*/) { return Status(); });
    };
    for (const StoredFile& file : root.files) {
      TRY(walk(reader_, {.ref = file.tree}, kTopLevel, {.enter = enter, .chunks = read}));
    }
    return {};
  }

  bool is_worth_reading(const Ref& ref) {
    const Result<Location> at = store_.locate(ref);
    if (!at) return true;  // The reader says why.
    if (const auto found = unreadable_packs_.find(at->pack->name); found != unreadable_packs_.end()) {
      bad_chunks_[ref.id] = found->second;
    }
    Finding* finding = key_problem(at->pack->sealing);
    if (finding != nullptr) bad_chunks_[ref.id] = finding;
    return finding == nullptr;
  }

  Status find_harm(const Root& root) {
    const auto enter = [&](const Place& place, int /*level*/) {
      const auto found = bad_chunks_.find(place.ref.id);
      if (found != bad_chunks_.end()) found->second->harmed.insert(root.id);
      return true;
    };
    for (const StoredFile& file : root.files)
      TRY(walk(reader_, {.ref = file.tree}, kTopLevel, {.enter = enter}));
    return {};
  }

  ChunkStore& store_;
  const std::stop_token stop_;
  ChunkReader reader_;
  ChunkSet seen_;
  std::map<std::string, Finding> findings_;  // By object.
  std::map<std::string, Finding*> unreadable_packs_;
  std::map<Sealing, Finding*> keys_;
  boost::unordered_flat_map<ChunkId, Finding*> bad_chunks_;
};

}  // namespace

Result<VerifyReport> SnapshotStore::verify(const std::stop_token& stop) {
  const std::scoped_lock lock(upkeep_);
  return context(Verifier(*chunks_, stop).run(), "verify the store");
}

}  // namespace space::storage
