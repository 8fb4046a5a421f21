// The statements of each class that needs no running node, on both databases.
#include "base/ids.h"
#include "control/audit.h"
#include "control/database_testing.h"
#include "control/dns_names.h"
#include "control/meter.h"
#include "control/operations.h"
#include "control/secrets.h"
#include "control/server_secret.h"
#include "control/sql_ledger.h"
#include "storage/testing.h"

namespace space::control {
namespace {

using testing::FailsWith;
using testing::must;

class TablesTest : public testing::OnBothDatabases {
 protected:
  const std::string tenant = "default";
  testing::Bench bench;
  node::Admission admission{*bench.store};
};
ON_BOTH_DATABASES(TablesTest);

TEST_P(TablesTest, Ledger) {
  SqlLedger ledger(*database);
  const std::string longest = to_hex(testing::noise(1, limits::kMetadataValueBytes / 2));
  node::SandboxRecord record{.id = "a", .tenant = tenant, .name = "n", .metadata = {{"k", longest}}};
  must(ledger.save(record, Survives::host_crash));
  SandboxFilter filter{.name = "n", .states = {record.state}, .metadata = {{"k", longest}}, .before_id = "b"};
  EXPECT_EQ(must(ledger.list(tenant, filter)).size(), 1);
  record.state = node::State::deleted;
  must(ledger.save(record, Survives::host_crash));
  EXPECT_TRUE(must(ledger.undeleted_sandboxes()).empty());
  must(ledger.forget_old());
  EXPECT_THAT(ledger.sandbox(tenant, "a"), FailsWith(Code::not_found, "no sandbox"));

  for (const char* id : {"b", "a", "b", "c"})
    must(ledger.save(node::SnapshotRecord{.id = id}, Survives::host_crash));
  must(ledger.erase_snapshot("a"));
  EXPECT_EQ(must(ledger.snapshots()).at(0).id, "b");
}

TEST_P(TablesTest, TenantsAndWhatTheyUse) {
  Tenants tenants(*database, admission);
  must(tenants.load());
  must(tenants.create("acme"));
  must(tenants.change("acme", [](Tenant& edited) { edited.sealed = true; }));
  Tenants again(*database, admission);
  must(again.load());
  EXPECT_TRUE(must(again.get("acme")).sealed);

  Meter meter(*database, admission);
  for (uint64_t requests = 0; requests < 3; ++requests) {
    EXPECT_EQ(must(meter.usage("acme", {}, now() + 2h)).requests, requests);
    meter.count_request("acme");
    must(meter.forget_old());
  }
}

TEST_P(TablesTest, KeysAndAudit) {
  ApiKeys keys(*database);
  ApiKey key{.tenant = tenant, .expires_at = now() + 1h};
  must(keys.create(key));
  must(keys.create_operator_key());
  EXPECT_EQ(must(keys.revoke(key.id)).expires_at, key.expires_at);
  must(keys.revoke_all(tenant));
  EXPECT_EQ(must(keys.list("", "", 9)).size(), 2);
  EXPECT_TRUE(must(keys.list(tenant, "", 9)).at(1).revoked_at);

  Audit audit(*database);
  AuditEntry entry{.tenant = tenant, .key_id = key.id};
  audit.write(entry);
  entry.outcome = "ok";
  audit.write(entry);
  must(audit.forget_old());
  EXPECT_EQ(must(audit.list({.tenant = tenant, .key_id = key.id, .before_id = "z"})).at(0).outcome, "ok");
}

TEST_P(TablesTest, SecretsAndNames) {
  Secrets secrets(*database, bench.keys, {});
  for (const char* name : {"a", "B", "a", "c"}) must(secrets.save(tenant, {.name = name}));
  must(secrets.erase(tenant, "c"));
  EXPECT_EQ(must(secrets.list(tenant)).at(0).name, "B");
  EXPECT_EQ(must(secrets.get_even_if_deleted(tenant, "a")).name, "a");
  for (const char* made : {"first", "second"})
    EXPECT_EQ(must(server_secret(*database, bench.keys, "s", [&] { return std::string(made); })).reveal(),
              "first");

  DnsNames names(*database);
  const gateway::HostName name = must(gateway::HostName::parse("a.test"));
  const gateway::IpAddress address = must(names.address_of(tenant, name));
  must(names.forget_old());
  EXPECT_EQ(must(names.address_of(tenant, name)).text(), address.text());
  EXPECT_EQ(must(names.name_at(tenant, address)).text(), "a.test");
}

TEST_P(TablesTest, EgressAndOperations) {
  must(SqlLedger(*database).save(node::SandboxRecord{.id = "a", .tenant = tenant}, Survives::host_crash));
  EgressLog egress(*database, bench.keys);
  egress.add(
      "a",
      {.id = "1", .time = now(), .host = "a.test", .address = "127.0.0.1", .method = "POST", .status = 200});
  EXPECT_EQ(must(egress.list("a", "", 9)).at(0).host, "a.test");
  EXPECT_EQ(must(egress.effects_since("a", {})).request_count, 1);

  Operations operations(*database);
  const std::string id =
      must(operations.start({.id = new_id("op_"), .tenant = tenant}, [] { return Result<Outcome>(); })).id;
  ASSERT_TRUE(operations.drain(kNever));
  must(operations.forget_old());
  EXPECT_TRUE(must(Operations(*database).get(tenant, id)).outcome);
}

}  // namespace
}  // namespace space::control
