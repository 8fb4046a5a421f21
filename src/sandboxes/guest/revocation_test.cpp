// What ends with an API key, and that one session never waits for another.
#include <future>
#include <semaphore>

#include "base/digest.h"
#include "base/ids.h"
#include "db/testing.h"
#include "machines/sandbox_id.h"
#include "sandboxes/guest/ingress.h"
#include "sandboxes/guest/sessions.h"
#include "storage/testing.h"

namespace space::sandboxes {
namespace {

using testing::FailsWith;
using testing::must;

bool stops(const std::stop_token& token) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, token, 60s, [] { return false; });
  return token.stop_requested();
}

class Revocation : public testing::OnBothDatabases {
 protected:
  std::string new_key(std::optional<Timestamp> expires_at = {}) {
    tenants::ApiKey key{.tenant = tenant, .expires_at = expires_at};
    must(keys.create(key));
    return key.id;
  }

  // As the migration marks those that it finds.
  std::string key_from_before(std::optional<Timestamp> expires_at = {}) {
    const std::string id = new_key(expires_at);
    must(database->execute("UPDATE api_keys SET has_unnamed_tokens = 1 WHERE id = $1", {id}));
    return id;
  }

  void revoke(const std::string& key_id) {
    must(keys.revoke(key_id));
    must(watch.reload());
  }

  // Making one through Sessions takes a running sandbox.
  SessionWithToken stored_session(const std::string& key_id) {
    const std::string token = concat("dpt_", to_hex(random_bytes(32)));
    const Session session{.id = new_id("proc_"),
                          .tenant = tenant,
                          .token_hash = to_hex(sha256(token)),
                          .key_id = key_id,
                          .token_expires_at = now() + 1h,
                          .created_at = now(),
                          .expires_at = now() + 1h};
    must(database->execute(
        "INSERT INTO sessions VALUES ($1, $2, '', 'process', $3, $4, $5)",
        {session.id, tenant, session.token_hash, session.expires_at, encode_json(session)}));
    return {session, token};
  }

  Result<Sessions::Attachment> attach(const SessionWithToken& made) {
    return sessions.authorize(made.session.id, made.token);
  }

  const std::string tenant = "default";
  tenants::ApiKeys keys{*database};
  tenants::KeyWatch watch{keys};
  Sessions sessions{*database, watch,
                    [](const tenants::Principal&, const std::string&) { return SandboxPtr(); }};
};
ON_BOTH_DATABASES(Revocation);

TEST_P(Revocation, OnlySoManyWaitToSearchAllHolders) {
  must(database->execute("INSERT INTO sandboxes (id, tenant, state, record) VALUES ('s', $1, 'paused', '{}')",
                         {tenant}));
  TokenHolders holders(*database);
  must(holders.add({"s", new_key()}));
  std::atomic<bool> may_end = false;
  const auto slowly = [&](const TokenHolder&) {
    may_end.wait(false);
    return true;
  };
  std::counting_semaphore<> refused(0);
  std::vector<std::jthread> searches;
  while (searches.size() < 66) {
    searches.emplace_back([&] {
      const auto found = holders.find(std::nullopt, slowly);
      if (!found && found.error().code == Code::rate_limited) refused.release();
    });
  }
  EXPECT_TRUE(refused.try_acquire_for(60s));
  EXPECT_TRUE(must(holders.find("s", [](const TokenHolder&) { return true; })));
  may_end = true;
  may_end.notify_all();
  searches.clear();
  EXPECT_TRUE(must(holders.find(std::nullopt, slowly)));
}

TEST_P(Revocation, OnlyALiveTokenCountsForItsSession) {
  auto [session, token] = stored_session(new_key());
  EXPECT_TRUE(is_live_token(session, token));
  EXPECT_FALSE(is_live_token(session, ""));
  EXPECT_FALSE(is_live_token(session, stored_session(session.key_id).token));
  Session expired = session;
  expired.token_expires_at = now() - 1s;
  EXPECT_FALSE(is_live_token(expired, token));
  session.state = SessionState::revoked;
  EXPECT_FALSE(is_live_token(session, token));
}

TEST_P(Revocation, StopsWhatFollowsThatKeyAlone) {
  const std::string first = new_key();
  const std::stop_token ended = must(watch.follow(first));
  const std::stop_token other = must(watch.follow(new_key()));
  revoke(first);
  EXPECT_TRUE(ended.stop_requested());
  EXPECT_FALSE(other.stop_requested());
  EXPECT_THAT(watch.follow(first), FailsWith(Code::unauthorized, "revoked"));
  EXPECT_THAT(tenants::KeyWatch(keys).follow(first), FailsWith(Code::unauthorized, "revoked"));
  EXPECT_THAT(watch.follow(new_id("key_")), FailsWith(Code::unauthorized, "unknown"));
}

TEST_P(Revocation, ComesByItselfWhenAKeyExpires) {
  Result<std::stop_token> ended;
  std::string brief;
  Duration life = 100ms;
  do {
    ended = watch.follow(brief = new_key(now() + (life *= 2)));
  } while (!ended && life < 60s);
  EXPECT_TRUE(stops(must(std::move(ended))));
  EXPECT_THAT(watch.follow(brief), FailsWith(Code::unauthorized, "expired"));
}

TEST_P(Revocation, OfAnyKeyThatCouldHoldAnUnnamedTokenEndsIt) {
  key_from_before();
  key_from_before(now() - 2h);
  const std::string suspect = key_from_before();
  EXPECT_THAT(watch.follow_unnamed(tenant, now() - 3h), FailsWith(Code::unauthorized, "expired"));
  const Timestamp since = now() - 1h;
  const std::stop_token ended = must(watch.follow_unnamed(tenant, since));
  revoke(new_key());
  EXPECT_FALSE(ended.stop_requested());
  revoke(suspect);
  EXPECT_TRUE(ended.stop_requested());
  EXPECT_THAT(watch.follow_unnamed(tenant, since), FailsWith(Code::unauthorized, "revoked"));
}

TEST_P(Revocation, ATokenNamesItsKeyUnlessItIsFromBefore) {
  constexpr auto kRight = Ingress::Right::commands_and_files;
  testing::Bench bench;
  const Ingress ingress = must(Ingress::open({.domain = "localhost"}, *database, bench.keys));
  const std::string id = new_id("sbx_");
  const std::string released = machines::short_id(id) + ingress.sign("agent:" + id);
  EXPECT_EQ(ingress.holder_of(released, id, kRight).value().key_id, "");
  EXPECT_EQ(ingress.holder_of(ingress.token({id, "key_a"}, kRight), id, kRight).value().key_id, "key_a");
  EXPECT_FALSE(ingress.holder_of(released + "key_a", id, kRight));
  EXPECT_FALSE(ingress.holder_of(released, id, Ingress::Right::ports));
}

TEST_P(Revocation, EndsAnAttachmentWithItsTokensKeyOrItsSession) {
  const tenants::Principal second{.tenant = tenant, .key_id = new_key()};
  SessionWithToken made = stored_session(new_key());
  const std::string first = made.session.key_id;
  const Sessions::Attachment earlier = must(attach(made));
  made = must(sessions.renew_token(second, "", made.session.id));
  const Sessions::Attachment later = must(attach(made));

  revoke(first);
  EXPECT_TRUE(earlier.revoked().stop_requested());
  EXPECT_THAT(attach(stored_session(first)), FailsWith(Code::unauthorized, "revoked"));
  EXPECT_FALSE(later.revoked().stop_requested());
  must(sessions.revoke(second, "", made.session.id));
  EXPECT_TRUE(later.revoked().stop_requested());
  EXPECT_THAT(attach(made), FailsWith(Code::forbidden, "revoked"));
}

TEST_P(Revocation, OneSessionsSlowWriteHoldsUpNoOther) {
  const SessionWithToken slow = stored_session(new_key());
  const SessionWithToken other = stored_session(new_key());
  const Sessions::Attachment attached = must(attach(slow));
  std::future<Status> writing;
  std::future<bool> attaching;
  must(database->transaction(db::Survives::server_crash, [&]() -> Status {
    // The write waits for this transaction.
    TRY(database->execute("UPDATE sessions SET kind = kind WHERE id = $1", {slow.session.id}));
    writing = std::async(std::launch::async, [&] { return sessions.note_attached(attached); });
    // Again and again, so that some come after the write has begun.
    attaching = std::async(std::launch::async, [&] {
      for (int tries = 0; tries < 20; ++tries) {
        std::this_thread::sleep_for(10ms);
        if (!attach(other)) return false;
      }
      return true;
    });
    EXPECT_EQ(attaching.wait_for(30s), std::future_status::ready);
    EXPECT_EQ(writing.wait_for(0s), std::future_status::timeout);
    return {};
  }));
  EXPECT_TRUE(attaching.get());
  EXPECT_TRUE(writing.get());
}

}  // namespace
}  // namespace space::sandboxes
