#include "guest/accounts.h"

#include <thread>

#include "base/testing.h"
#include "guest/identity.h"

namespace space::guest {
namespace {

using testing::FailsWith;
using testing::must;

TEST(Account, IsFoundByNameOrNumber) {
  const testing::TempFolder etc;
  must(write_file(etc.path() / "passwd", "# users\nuser:x:1000:1001::/home/user:/bin/bash\n"));
  must(write_file(etc.path() / "group", "sudo:x:27:other,user\nstaff:x:50:\n"));
  const Account user = must(Account::find("user", etc.path()));
  EXPECT_EQ(user.uid, 1000);
  EXPECT_THAT(user.groups, ::testing::ElementsAre(27, 1001));
  EXPECT_EQ(must(Account::find("1000", etc.path())).home, "/home/user");
  EXPECT_EQ(must(Account::find("user:staff", etc.path())).gid, 50);
  EXPECT_EQ(must(Account::find("root", etc.path())).uid, 0);
  EXPECT_EQ(must(Account::find("7:8", etc.path())).gid, 8);
  EXPECT_THAT(Account::find("ghost", etc.path()), FailsWith(Code::invalid, "ghost"));
  EXPECT_THAT(Account::find("user:ghosts", etc.path()), FailsWith(Code::invalid, "ghosts"));
  EXPECT_THAT(Account::find("4294967295", etc.path()), FailsWith(Code::invalid, "no user"));
}

TEST(Account, PathsStartAtItsHome) {
  const Account account{.home = "/home/user"};
  for (const auto& [path, resolved] : std::map<std::string, std::string>{{"", "/home/user"},
                                                                         {"~", "/home/user"},
                                                                         {"~/a/", "/home/user/a"},
                                                                         {"~a", "/home/user/~a"},
                                                                         {"./a/../b", "/home/user/b"},
                                                                         {"/../a//b", "/a/b"}}) {
    EXPECT_EQ(must(account.resolve(path)).native(), resolved);
  }
  EXPECT_THAT(account.resolve(std::string(1, '\0')), FailsWith(Code::invalid, "NUL"));
}

// As the thread of a kept watch does.
TEST(ActingAs, WorksOnAThreadThatWasStartedUnderIt) {
  if (::geteuid() != 0) GTEST_SKIP() << "acting as another user needs root";
  const Account account{.uid = 12345, .gid = 12345};
  const auto act = [&] { const ActingAs rights(account, false); };
  const std::jthread outer([&] {
    const ActingAs rights(account, false);
    const std::jthread inner([&] { EXPECT_NO_THROW(act()); });
  });
}

TEST(Hosts, ANewNameReplacesOnlyTheOldOne) {
  const std::string first = hosts_naming("127.0.0.1 localhost", "one");
  EXPECT_EQ(hosts_naming(first + "127.0.0.2 db\n", "two"),
            "127.0.0.1 localhost\n127.0.0.2 db\n127.0.1.1 two # this sandbox\n");
}

}  // namespace
}  // namespace space::guest
