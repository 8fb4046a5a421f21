#include "templates/image/confined.h"

#include "base/testing.h"

namespace space::templates {
namespace {

using testing::FailsWith;
using testing::must;

TEST(Confined, ReadsAndWritesOnlyWhatItIsGiven) {
  const testing::TempFolder own;
  const testing::TempFolder other;
  must(write_file(other.path() / "key", "secret"));
  const auto run = [&](const std::string& script) {
    return run_confined({.argv = {"sh", "-c", script}, .writable = own.path()}, {});
  };
  EXPECT_EQ(must(run(concat("echo hello >", own.path(), "/f; cat ", own.path(), "/f"))), "hello\n");
  EXPECT_THAT(run(concat("cat ", other.path(), "/key")), FailsWith(Code::invalid, "Permission denied"));
  EXPECT_THAT(run(concat("echo >", other.path(), "/new")), FailsWith(Code::invalid, "Permission denied"));
  EXPECT_EQ(must(read_file(other.path() / "key")), "secret");
}

// Both listen on one port, so Landlock cannot tell them apart on any kernel.
TEST(Confined, ConnectsOnlyToItsPeers) {
  const Listener peer = must(Listener::bind({.host = "127.0.0.1"}));
  const uint16_t port = peer.endpoint().port;
  Listener other = must(Listener::bind({.host = "127.0.0.2", .port = port}));
  const auto connect = [&](const std::string& host, std::vector<Endpoint> peers) {
    return run_confined(
        {.argv = {"bash", "-c", concat(": >/dev/tcp/", host, '/', port)}, .peers = std::move(peers)}, {});
  };
  for (const char* name : {"127.0.0.1", "localhost"}) {
    must(connect("127.0.0.1", {{name, port}}));
    EXPECT_THAT(connect("127.0.0.2", {{name, port}}), FailsWith(Code::invalid, "Permission denied"));
  }
  EXPECT_THAT(connect("127.0.0.2", {}), FailsWith(Code::invalid, "Permission denied"));
  EXPECT_THAT(other.accept(Steady::now()), FailsWith(Code::timed_out, ""));
}

TEST(Confined, EndsWhenStopped) {
  std::stop_source stop;
  stop.request_stop();
  EXPECT_THAT(run_confined({.argv = {"sleep", "1000"}}, stop.get_token()),
              FailsWith(Code::conflict, "cancelled"));
}

}  // namespace
}  // namespace space::templates
