#include "control/database.h"

#include "base/testing.h"
#include "control/api_keys.h"
#include "control/idempotency.h"
#include "control/sql_ledger.h"

namespace space::control {
namespace {

using testing::FailsWith;
using testing::must;

class DatabaseTest : public ::testing::Test {
 protected:
  testing::TempFolder folder;
  fs::path file = folder.path() / "db";
  std::unique_ptr<Database> database = must(Database::open(file));
};

TEST_F(DatabaseTest, OneFromANewerReleaseIsRefused) {
  must(Database::open(file));
  must(database->execute("INSERT INTO migrations VALUES (1000, 0)"));
  EXPECT_THAT(Database::open(file), FailsWith(Code::failed_precondition, "newer Spaceport"));
}

TEST_F(DatabaseTest, AFailedTransactionChangesNothing) {
  const Status failed = database->transaction(Survives::host_crash, [&]() -> Status {
    TRY(database->execute("INSERT INTO tenants VALUES ('a', 'a')"));
    return fail(Code::conflict, "no");
  });
  EXPECT_THAT(failed, FailsWith(Code::conflict, "no"));
  EXPECT_EQ(must(database->query("SELECT id FROM tenants")).size(), 1);
}

TEST_F(DatabaseTest, KeysAreStoredOnlyAsHashes) {
  ApiKeys keys(*database);
  const std::string key = must(keys.create_operator_key());
  EXPECT_EQ(must(keys.authenticate(key)).tenant, kDefaultTenant);
  EXPECT_THAT(keys.authenticate(key + "0"), FailsWith(Code::unauthorized, "unknown"));
  database.reset();
  EXPECT_FALSE(must(read_file(file)).contains(key.substr(4)));
}

TEST_F(DatabaseTest, AListShowsOneTenantAndTakesFiltersAsText) {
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

TEST_F(DatabaseTest, ARepeatActsOnceAndAFailureIsNotRemembered) {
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

}  // namespace
}  // namespace space::control
