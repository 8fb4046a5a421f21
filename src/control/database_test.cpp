#include "control/database.h"

#include "base/limits.h"
#include "base/tasks.h"
#include "control/api_keys.h"
#include "control/database_engine.h"
#include "control/database_testing.h"
#include "control/idempotency.h"
#include "control/migrations.h"
#include "control/sql_ledger.h"

namespace space::control {
namespace {

using testing::FailsWith;
using testing::must;

class DatabaseTest : public testing::OnBothDatabases {};
ON_BOTH_DATABASES(DatabaseTest);

TEST_P(DatabaseTest, OneFromANewerReleaseIsRefused) {
  must(open());
  must(database->execute("INSERT INTO migrations VALUES (1000, 0)"));
  EXPECT_THAT(open(), FailsWith(Code::failed_precondition, "newer Spaceport"));
}

TEST_P(DatabaseTest, AFailedTransactionChangesNothing) {
  const Status failed = database->transaction(Survives::host_crash, [&]() -> Status {
    TRY(database->execute("INSERT INTO tenants VALUES ('a', 'a')"));
    return fail(Code::conflict, "no");
  });
  EXPECT_THAT(failed, FailsWith(Code::conflict, "no"));
  EXPECT_EQ(must(database->query("SELECT id FROM tenants")).size(), 1);
}

TEST_P(DatabaseTest, KeysAreStoredOnlyAsHashes) {
  ApiKeys keys(*database);
  const std::string key = must(keys.create_operator_key());
  EXPECT_EQ(must(keys.authenticate(key)).tenant, kDefaultTenant);
  EXPECT_THAT(keys.authenticate(key + "0"), FailsWith(Code::unauthorized, "unknown"));
  const std::vector<Row> rows = must(database->query("SELECT * FROM api_keys"));
  EXPECT_FALSE(join(rows.at(0), " ").contains(key.substr(4)));
}

TEST_P(DatabaseTest, AListShowsOneTenantAndTakesFiltersAsText) {
  must(database->execute("INSERT INTO tenants VALUES ('other', 'other')"));
  SqlLedger ledger(*database);
  const std::string odd = "x' OR '1'='1";
  const json::object metadata{{odd, 7}};
  must(ledger.save(node::SandboxRecord{.id = "a", .tenant = "default", .metadata = metadata},
                   Survives::server_crash));
  must(ledger.save(node::SandboxRecord{.id = "b", .tenant = "default"}, Survives::server_crash));
  must(ledger.save(node::SandboxRecord{.id = "c", .tenant = "other", .metadata = metadata},
                   Survives::server_crash));
  const auto found = must(ledger.list("default", {.metadata = {{odd, "7"}}}));
  ASSERT_EQ(found.size(), 1);
  EXPECT_EQ(found[0].id, "a");
  EXPECT_THAT(ledger.sandbox("default", "c"), FailsWith(Code::not_found, "no sandbox"));
}

TEST_P(DatabaseTest, ARepeatActsOnceAndAFailureIsNotRemembered) {
  Idempotency idempotency(*database);
  Idempotency::Request request{.tenant = "default", .route = "POST /x", .key = "k", .content = "one"};
  int calls = 0;
  const auto act = [&]() -> Result<std::string> {
    if (++calls == 1) return fail(Code::unavailable, "later");
    return concat(calls);
  };
  EXPECT_FALSE(idempotency.once(request, act));
  EXPECT_EQ(must(idempotency.once(request, act)), "2");
  EXPECT_EQ(must(idempotency.once(request, act)), "2");
  request.content = "two";
  EXPECT_THAT(idempotency.once(request, act), FailsWith(Code::idempotency_conflict, "different"));
}

TEST_P(DatabaseTest, AFailureInsideATransactionFailsAllOfIt) {
  const auto add = [&](std::string_view name) {
    return database->execute("INSERT INTO tenants VALUES ($1, $1)", {name});
  };
  const auto outer = [&](std::string_view name, const std::function<Status()>& inner) {
    return database->transaction(Survives::server_crash, [&]() -> Status {
      TRY(add(name));
      (void)inner();
      return {};
    });
  };
  const auto refuse = []() -> Status { return fail(Code::conflict, "no"); };
  EXPECT_THAT(outer("a", [&] { return database->transaction(Survives::host_crash, refuse); }),
              FailsWith(Code::conflict, "no"));
  EXPECT_FALSE(outer("b", [&] { return add("default"); }));
  must(outer("c", [&] { return database->transaction(Survives::host_crash, [&] { return add("d"); }); }));
  EXPECT_EQ(must(database->query("SELECT id FROM tenants ORDER BY id")),
            (std::vector<Row>{{"c"}, {"d"}, {"default"}}));
}

TEST_P(DatabaseTest, TextHoldsAnyBytesAndSortsByThem) {
  const std::vector<std::string> odd{std::string("a\0b", 3),
                                     "\xff\xc3",
                                     "\xed\xa0\x80",
                                     "\xEF\xB7\x90--",
                                     "\uFDD041",
                                     R"(\u0000 \\u0000 \u0020)",
                                     "é%_\\",
                                     "",
                                     "a"};
  for (const std::string& text : odd) must(database->execute("INSERT INTO nodes VALUES ($1, $1)", {text}));
  for (const std::string& text : odd)
    EXPECT_EQ(must(database->query("SELECT record FROM nodes WHERE id = $1", {text})),
              std::vector<Row>{{text}});

  must(database->execute(
      "INSERT INTO tenants VALUES ('Z', 'Z'), ('a-b', 'a-b'), ('a_a', 'a_a'), ('aa', 'aa')"));
  EXPECT_EQ(must(database->query("SELECT id FROM tenants WHERE id < $1 ORDER BY id", {std::string("b")})),
            (std::vector<Row>{{"Z"}, {"a-b"}, {"a_a"}, {"aa"}}));
}

TEST_P(DatabaseTest, ALargeValueGoesBothWays) {
  const std::string large(8 * kMiB, 'x');
  must(database->execute("INSERT INTO nodes VALUES ('a', $1)", {large}));
  EXPECT_TRUE(must(database->query("SELECT record FROM nodes")).at(0).at(0) == large);
}

TEST_P(DatabaseTest, TurnsKeepAReadAndItsWriteTogether) {
  must(database->execute("INSERT INTO nodes VALUES ('count', '0')"));
  in_parallel(40, 8, [&](size_t) {
    EXPECT_TRUE(database->transaction(Survives::server_crash, [&]() -> Status {
      TRY(database->take_turn("count"));
      const int count = std::stoi(TRY(database->query("SELECT record FROM nodes")).at(0).at(0));
      return database->execute("UPDATE nodes SET record = $1", {concat(count + 1)});
    }));
  });
  EXPECT_EQ(must(database->query("SELECT record FROM nodes")).at(0).at(0), "40");
}

TEST_P(DatabaseTest, MigrationsRunOnceAndAllOrNone) {
  std::vector<std::string_view> scripts{"CREATE TABLE t (n INTEGER); INSERT INTO t VALUES (1)"};
  must(database->migrate("more", scripts));
  scripts.insert(scripts.end(), {"INSERT INTO t VALUES (2)", "nonsense"});
  EXPECT_THAT(database->migrate("more", scripts), FailsWith(Code::internal, "migration 3"));
  EXPECT_EQ(must(database->query("SELECT n FROM t")).size(), 1);
  scripts.pop_back();
  must(database->migrate("more", scripts));
  EXPECT_EQ(must(database->query("SELECT n FROM t")).size(), 2);
  must(database->erase_old_versions());
}

TEST(SqliteTest, IsCopiedAsideBeforeAnUpgradeUntilOldVersionsAreErased) {
  const testing::TempFolder folder;
  const fs::path file = folder.path() / "db";
  const fs::path aside = folder.path() / "db.before-upgrade";
  {
    const std::unique_ptr<Database::Engine> old = must(open_sqlite_engine(file));
    must(old->run_script(std::string(migrations().front())));
    must(old->run_script(
        "CREATE TABLE migrations (number, applied_at); INSERT INTO migrations VALUES (1, 0)"));
  }
  const std::unique_ptr<Database> upgraded = must(Database::open(file));
  EXPECT_EQ(fs::status(aside).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(must(must(open_sqlite_engine(aside))->query("SELECT number FROM migrations", {})).size(), 1);
  must(upgraded->erase_old_versions());
  must(Database::open(file));
  EXPECT_FALSE(path_exists(aside));
}

}  // namespace
}  // namespace space::control
