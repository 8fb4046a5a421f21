#include "backup/migration_target.h"

#include "db/testing.h"
#include "storage/testing.h"

namespace space::backup {
namespace {

using testing::FailsWith;
using testing::must;

TEST(MigrationTarget, AMigrationGoesOnlyIntoAStoreThatIsEmptyOrItsOwn) {
  const auto database = must(
      db::Database::open_postgres({.url = testing::PostgresServer::shared().new_url(), .patience = 5min}));
  testing::MemoryStore store;
  MigrationTarget target(*database, store);
  must(target.check_empty());
  store.objects["keys/_structure/1"] = "x";
  EXPECT_THAT(target.check_empty(), FailsWith(Code::conflict, "already holds"));
  store.objects["migration"] = "x";
  must(target.check_empty());
  store.objects["cluster"] = "x";
  EXPECT_THAT(target.check_empty(), FailsWith(Code::conflict, "a cluster has used"));
}

}  // namespace
}  // namespace space::backup
