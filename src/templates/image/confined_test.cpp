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

TEST(Confined, EndsWhenStopped) {
  std::stop_source stop;
  stop.request_stop();
  EXPECT_THAT(run_confined({.argv = {"sleep", "1000"}}, stop.get_token()),
              FailsWith(Code::conflict, "cancelled"));
}

}  // namespace
}  // namespace space::templates
