#include <sys/mount.h>

#include "base/limits.h"
#include "base/testing.h"
#include "base/undo.h"
#include "db/database.h"

namespace space::db {
namespace {

using testing::FailsWith;
using testing::must;

TEST(SqliteTest, AReadDoesNotWaitForAWriteAndDoesNotSeeIt) {
  const testing::TempFolder folder;
  const auto database = must(Database::open(folder.path() / "db"));
  const auto count = [&] { return must(database->cells("SELECT id FROM nodes")).size(); };
  std::future<size_t> beside;
  must(database->transaction(Survives::host_crash, [&]() -> Status {
    TRY(database->execute("INSERT INTO nodes (id, record) VALUES ('a', '{}')"));
    EXPECT_EQ(count(), 1);
    beside = std::async(std::launch::async, count);
    EXPECT_EQ(beside.wait_for(1min), std::future_status::ready);
    return {};
  }));
  EXPECT_EQ(beside.get(), 0);
  EXPECT_EQ(count(), 1);
}

void expect_changes_on_a_full_disk(const fs::path& disk) {
  const auto database = must(Database::open(disk / "db"));
  const auto add = [&](int number) {
    return database->execute("INSERT INTO nodes (id, record) VALUES ($1, $2)",
                             {concat(number), std::string(32 * kKiB, 'x')});
  };
  must(add(0));
  EXPECT_THAT(write_file(disk / "filler", std::string(32 * kMiB, 'f')), FailsWith(Code::disk_full, "space"));
  int rows = 1;
  while (add(rows)) ++rows;
  EXPECT_GT(rows, 16);
  EXPECT_THAT(add(rows), FailsWith(Code::disk_full, "full"));
  // Many times the journal's length.
  for (size_t round = 0; round < 1000; ++round) {
    must(database->execute("UPDATE nodes SET record = $1 WHERE id = '0'",
                           {std::string((40 * kKiB) + round, static_cast<char>('a' + (round % 26)))}));
  }
  must(database->execute("DELETE FROM nodes WHERE id = '1'"));

  must(remove_tree(disk / "filler"));
  for (const Deadline deadline = after(1min); !add(rows) && Steady::now() < deadline;)
    std::this_thread::sleep_for(10ms);
  for (int more = 1; more <= 200; ++more) must(add(rows + more));
  EXPECT_EQ(must(database->cells("SELECT id FROM nodes")).size(), rows + 200);
}

TEST(SqliteTest, AFullDiskRefusesOnlyNewRows) {
  const testing::TempFolder folder;
  const bool ran = testing::run_unshared(CLONE_NEWNS, [&] {
    must(check(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make mounts private"));
    must(check(::mount("small", folder.path().c_str(), "tmpfs", 0, "size=32m"), "mount"));
    const Undo unmount([&] { ::umount2(folder.path().c_str(), MNT_DETACH); });
    expect_changes_on_a_full_disk(folder.path());
  });
  if (!ran) GTEST_SKIP() << "cannot make a mount namespace";
}

}  // namespace
}  // namespace space::db
