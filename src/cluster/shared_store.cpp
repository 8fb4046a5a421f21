#include "cluster/shared_store.h"

#include "backup/migration_target.h"
#include "base/log.h"
#include "storage/envelope.h"

namespace space::cluster {
namespace {

constexpr Duration kWritersTime = 30min;
constexpr Duration kWritersLookPeriod = 250ms;

Result<std::set<std::string>> condemned_packs(db::Database& database) {
  const auto names = TRY(database.column<std::string>("SELECT name FROM condemned_packs"));
  return std::set(names.begin(), names.end());
}

}  // namespace

Status claim_store(db::Database& database, storage::ObjectStore& objects) {
  const std::string id = TRY(database.one<std::string>("installation", "SELECT id FROM installation"));
  if (!TRY(objects.read_mark(backup::kClusterMark))) {
    const bool has_snapshots = !TRY(objects.list(storage::kRootsFolder)).empty();
    if (has_snapshots && !TRY(database.any("SELECT id FROM snapshots LIMIT 1"))) {
      return fail(Code::failed_precondition,
                  "the store has snapshots that this database does not know: name an empty "
                  "one, or carry that installation over with `space admin migrate-to`");
    }
    if (Status made = objects.create(backup::kClusterMark, id);
        !made && made.error().code != Code::already_exists)
      return made;
  }
  if (TRY(objects.read_mark(backup::kClusterMark)) == id) return {};
  return fail(Code::failed_precondition, "the store belongs to a cluster with another database");
}

class SharedStore::Collection final : public storage::Peers {
 public:
  Collection(SharedStore& shared, const db::Database::Lock& alone) : shared_(shared), alone_(alone) {}

  Result<std::set<std::string>> condemn(const std::set<std::string>& names) override {
    const int64_t revision =
        TRY(change("INSERT INTO condemned_packs SELECT jsonb_array_elements_text($1::text::jsonb) "
                   "ON CONFLICT DO NOTHING",
                   names));
    TRY(await_writers(revision));
    // Any that were added since would not have been waited for.
    std::set<std::string> all = TRY(condemned_packs(shared_.database_));
    TRY(confirm());
    return all;
  }

  Status confirm() override { return alone_.check(); }

  Status forget(const std::set<std::string>& names) override {
    TRY(change(
        "DELETE FROM condemned_packs WHERE name IN (SELECT jsonb_array_elements_text($1::text::jsonb))",
        names));
    return {};
  }

 private:
  Result<int64_t> change(const std::string& sql, const std::set<std::string>& names) {
    db::Database& database = shared_.database_;
    int64_t revision = 0;
    TRY(database.transaction(db::Survives::host_crash, [&]() -> Status {
      TRY(database.execute(sql, {encode_json(names)}));
      revision = TRY(database.one<int64_t>("revision", "SELECT note_revision('condemned_packs')"));
      return {};
    }));
    return revision;
  }

  Status await_writers(int64_t revision) {
    const auto may_be_behind = [&](const PeerPtr& node) {
      return !node->lost && std::cmp_less(node->report.store_revision, revision);
    };
    for (const Deadline deadline = after(kWritersTime); Steady::now() < deadline;) {
      TRY(shared_.directory_.refresh());
      if (std::ranges::none_of(shared_.directory_.nodes(), may_be_behind)) return {};
      std::this_thread::sleep_for(kWritersLookPeriod);
    }
    return fail(Code::timed_out, "some node's upload has not ended");
  }

  SharedStore& shared_;
  const db::Database::Lock& alone_;
};

Status SharedStore::follow(storage::SnapshotStore& store) {
  const std::scoped_lock lock(following_);
  const int64_t revision =
      TRY(database_.first<int64_t>("SELECT revision FROM revisions WHERE topic = 'condemned_packs'"))
          .value_or(0);
  if (revision != followed_) store.avoid(TRY(condemned_packs(database_)), revision);
  followed_ = revision;
  lease_.report([&](NodeReport& report) { report.store_revision = store.oldest_revision_in_use(); });
  return {};
}

// The built-in ones, which are no template's in the database.
Status SharedStore::release_templates_of_lost_nodes() {
  snapshots::Index index(database_);
  for (const snapshots::SnapshotRecord& record : TRY(database_.column<snapshots::SnapshotRecord>(
           "SELECT record FROM snapshots s WHERE template_digest IS NOT NULL AND tenant = '' "
           "AND released_at IS NULL "
           "AND NOT EXISTS (SELECT FROM node_leases WHERE node_id = s.node_id)"))) {
    if (TRY(database_.any("SELECT FROM templates WHERE id = $1", {'/' + record.origin.template_name})))
      continue;
    log::if_failed(index.edit(record.id, db::Survives::server_crash,
                              [](snapshots::SnapshotRecord& edited) { edited.released = true; }),
                   record.id);
  }
  return {};
}

Result<storage::CollectReport> SharedStore::free_chunks(storage::SnapshotStore& store,
                                                        const db::Database::Lock& alone) {
  TRY(release_templates_of_lost_nodes());
  Collection collection(*this, alone);
  return store.collect(collection);
}

}  // namespace space::cluster
