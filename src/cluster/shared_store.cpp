#include "cluster/shared_store.h"

#include "base/log.h"
#include "control/migration_target.h"
#include "storage/envelope.h"

namespace space::cluster {
namespace {

// Long enough for another node that has begun to start from it.
constexpr Duration kDeletedSnapshotKeptTime = 5min;
// For what a failed collection, or a lost node's upload, has left.
constexpr Duration kLongestBetweenCollections = 6h;
constexpr Duration kWritersTime = 30min;
constexpr Duration kWritersLookPeriod = 250ms;
constexpr size_t kRootsAskedAtOnce = 1000;

Result<std::set<std::string>> condemned_packs(Database& database) {
  std::set<std::string> names;
  for (const Row& row : TRY(database.query("SELECT name FROM condemned_packs"))) names.insert(row.at(0));
  return names;
}

}  // namespace

Status claim_store(Database& database, storage::ObjectStore& objects) {
  const std::string id = TRY(database.query("SELECT id FROM installation")).at(0).at(0);
  Result<std::string> claim = objects.get(control::kClusterMark, 0, kKiB);
  if (!claim && claim.error().code == Code::not_found) {
    const bool has_snapshots = !TRY(objects.list(storage::kRootsFolder)).empty();
    if (has_snapshots && TRY(database.query("SELECT id FROM snapshots LIMIT 1")).empty()) {
      return fail(Code::failed_precondition,
                  "the store has snapshots that this database does not know: name an empty "
                  "one, or carry that installation over with `space admin migrate-to`");
    }
    if (Status made = objects.create(control::kClusterMark, id);
        !made && made.error().code != Code::already_exists)
      return made;
    claim = objects.get(control::kClusterMark, 0, kKiB);
  }
  if (TRY(claim) == id) return {};
  return fail(Code::failed_precondition, "the store belongs to a cluster with another database");
}

class SharedStore::Collection final : public storage::Peers {
 public:
  Collection(SharedStore& shared, const Database::Lock& alone) : shared_(shared), alone_(alone) {}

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
    Database& database = shared_.database_;
    int64_t revision = 0;
    TRY(database.transaction(Survives::host_crash, [&]() -> Status {
      TRY(database.execute(sql, {encode_json(names)}));
      revision = number_in(TRY(database.query("SELECT note_revision('condemned_packs')")).at(0), 0);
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
  const Database::Lock& alone_;
};

Status SharedStore::follow() {
  const std::scoped_lock lock(following_);
  const std::vector<Row> rows =
      TRY(database_.query("SELECT revision FROM revisions WHERE topic = 'condemned_packs'"));
  const int64_t revision = rows.empty() ? 0 : number_in(rows.front(), 0);
  if (revision != followed_) TRY(store_.avoid(TRY(condemned_packs(database_)), revision));
  followed_ = revision;
  lease_.report([&](NodeReport& report) { report.store_revision = store_.oldest_revision_in_use(); });
  return {};
}

// Those that were being taken as their sandboxes were deleted, and the built-in templates of nodes that are
// gone.
Status SharedStore::release_leftovers() {
  for (const Row& row : TRY(database_.query(
           "SELECT id FROM snapshots s "
           "WHERE sandbox_id IS NOT NULL AND label_name IS NULL AND released_at IS NULL "
           "AND NOT EXISTS (SELECT FROM sandboxes WHERE id = s.sandbox_id AND deleted_at IS NULL) "
           "UNION SELECT id FROM snapshots s "
           "WHERE template_digest IS NOT NULL AND tenant = '' AND released_at IS NULL "
           "AND NOT EXISTS (SELECT FROM node_leases WHERE node_id = s.node_id) AND NOT EXISTS "
           "(SELECT FROM templates WHERE id = '/' || (s.record::jsonb#>>'{origin,template_name}'))"))) {
    log::if_failed(ledger_.edit_snapshot(
                       row.at(0), [](node::SnapshotRecord& record) { record.released = !record.label; }),
                   row.at(0));
  }
  return {};
}

// A sandbox wakes from its snapshot, and falls back to that one's parent if its node is lost too early.
Result<std::vector<Row>> SharedStore::due_snapshots() {
  return database_.query(
      "SELECT id FROM snapshots s WHERE durable AND released_at < clock_ms() - $1 "
      "AND NOT EXISTS (SELECT FROM sandboxes WHERE snapshot_id = s.id) "
      "AND NOT EXISTS (SELECT FROM snapshots WHERE parent_id = s.id AND NOT durable) ORDER BY id DESC",
      {kDeletedSnapshotKeptTime.count()});
}

// A record is written before its root, so a root without one is no snapshot's.
Status SharedStore::remove_unknown_roots(const Database::Lock& alone) {
  const std::vector<std::string> roots = TRY(store_.list());
  for (size_t from = 0; from < roots.size(); from += kRootsAskedAtOnce) {
    const std::span<const std::string> batch =
        std::span(roots).subspan(from, std::min(kRootsAskedAtOnce, roots.size() - from));
    for (const Row& row :
         TRY(database_.query("SELECT root FROM jsonb_array_elements_text($1::text::jsonb) AS root "
                             "WHERE NOT EXISTS (SELECT FROM snapshots WHERE id = root)",
                             {encode_json(batch)}))) {
      TRY(alone.check());
      TRY(store_.remove(row.at(0)));
    }
  }
  return {};
}

Result<storage::CollectReport> SharedStore::collect(Deadline deadline) {
  const Database::Lock alone = TRY(database_.lock("collect the store's garbage", deadline));
  TRY(release_leftovers());
  for (const Row& row : TRY(due_snapshots())) TRY(ledger_.erase_snapshot(row.at(0)));
  TRY(remove_unknown_roots(alone));
  Collection collection(*this, alone);
  const storage::CollectReport report = TRY(store_.collect(collection));
  TRY(database_.execute("UPDATE installation SET collected_at = clock_ms()"));
  return report;
}

Status SharedStore::collect_if_due() {
  const bool is_overdue =
      !TRY(database_.query("SELECT id FROM installation WHERE collected_at < clock_ms() - $1",
                           {kLongestBetweenCollections.count()}))
           .empty();
  if (!is_overdue && TRY(due_snapshots()).empty()) return {};
  const Result<storage::CollectReport> report = collect(Steady::now());
  if (report || report.error().code == Code::conflict) return {};
  return Failure(report.error());
}

}  // namespace space::cluster
