#include "db/database.h"

#include "base/limits.h"
#include "base/tasks.h"
#include "db/engine.h"
#include "db/migrations.h"
#include "db/testing.h"

namespace space::db {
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
  EXPECT_EQ(must(database->cells("SELECT id FROM tenants")).size(), 1);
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
  EXPECT_EQ(must(database->column<std::string>("SELECT id FROM tenants ORDER BY id")),
            (std::vector<std::string>{"c", "d", "default"}));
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
  for (const std::string& text : odd)
    must(database->execute("INSERT INTO nodes (id, record) VALUES ($1, $1)", {text}));
  for (const std::string& text : odd)
    EXPECT_EQ(must(database->cells("SELECT record FROM nodes WHERE id = $1", {text})),
              std::vector<Row>{{text}});

  must(database->execute(
      "INSERT INTO tenants VALUES ('Z', 'Z'), ('a-b', 'a-b'), ('a_a', 'a_a'), ('aa', 'aa')"));
  EXPECT_EQ(must(database->cells("SELECT id FROM tenants WHERE id < $1 ORDER BY id", {std::string("b")})),
            (std::vector<Row>{{"Z"}, {"a-b"}, {"a_a"}, {"aa"}}));
}

TEST_P(DatabaseTest, ALargeValueGoesBothWays) {
  const std::string large(8 * kMiB, 'x');
  must(database->execute("INSERT INTO nodes (id, record) VALUES ('a', $1)", {large}));
  EXPECT_TRUE(must(database->cells("SELECT record FROM nodes")).at(0).at(0) == large);
}

TEST_P(DatabaseTest, TurnsKeepAReadAndItsWriteTogether) {
  must(database->execute("INSERT INTO nodes (id, record) VALUES ('count', '0')"));
  in_parallel(40, 8, [&](size_t) {
    EXPECT_TRUE(database->transaction(Survives::server_crash, [&]() -> Status {
      TRY(database->take_turn("count"));
      const int count = TRY(database->one<int>("count", "SELECT record FROM nodes"));
      return database->execute("UPDATE nodes SET record = $1", {concat(count + 1)});
    }));
  });
  EXPECT_EQ(must(database->cells("SELECT record FROM nodes")).at(0).at(0), "40");
}

TEST_P(DatabaseTest, MigrationsRunOnceAndAllOrNone) {
  std::vector<Migration> all(migrations().begin(), migrations().end());
  all.push_back({.both = "CREATE TABLE t (n INTEGER); INSERT INTO t VALUES (1)"});
  must(migrate(*database, all));
  all.insert(all.end(), {{.both = "INSERT INTO t VALUES (2)"}, {.both = "nonsense"}});
  EXPECT_THAT(migrate(*database, all), FailsWith(Code::internal, concat("migration ", all.size())));
  EXPECT_EQ(must(database->cells("SELECT n FROM t")).size(), 1);
  all.pop_back();
  must(migrate(*database, all));
  EXPECT_EQ(must(database->cells("SELECT n FROM t")).size(), 2);
  must(database->erase_old_versions());
}

TEST(SqliteTest, IsCopiedAsideBeforeAnUpgradeUntilOldVersionsAreErased) {
  const testing::TempFolder folder;
  const fs::path file = folder.path() / "db";
  const fs::path aside = folder.path() / "db.before-upgrade";
  {
    Database old(must(open_sqlite_engine(file)), {});
    must(migrate(old, migrations().first(1)));
  }
  const std::unique_ptr<Database> upgraded = must(Database::open(file));
  EXPECT_EQ(fs::status(aside).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(must(must(open_sqlite_engine(aside))->query("SELECT number FROM migrations", {})).size(), 1);
  must(upgraded->erase_old_versions());
  must(Database::open(file));
  EXPECT_FALSE(path_exists(aside));
}

}  // namespace
}  // namespace space::db
