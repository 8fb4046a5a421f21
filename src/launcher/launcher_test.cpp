// The parts that need no root. tests/conformance runs the rest.
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <future>

#include "base/ids.h"
#include "base/testing.h"
#include "launcher/cgroups.h"
#include "launcher/program_root.h"
#include "launcher/record.h"
#include "launcher/syscall_filter.h"
#include "launcher/wire.h"

namespace space::launcher {
namespace {

using ::testing::ElementsAre;
using testing::FailsWith;
using ::testing::Field;
using ::testing::IsEmpty;
using testing::must;
using ::testing::Pair;

TEST(Cgroups, FindsTheHierarchiesThatLimitOrTrack) {
  const auto found = find_hierarchies(
      "tmpfs /sys/fs/cgroup tmpfs rw 0 0\n"
      "cgroup /sys/fs/cgroup/cpu,cpuacct cgroup rw,cpu,cpuacct 0 0\n"
      "cgroup /sys/fs/cgroup/cpuset cgroup rw,cpuset 0 0\n"
      "cgroup /sys/fs/cgroup/systemd cgroup rw,name=systemd 0 0\n"
      "cgroup /sys/fs/cgroup/cpu,cpuacct cgroup rw,cpu,cpuacct 0 0\n"
      "none /run/other/cgroup cgroup2 rw 0 0\n"
      "cgroup2 /sys/fs/cgroup/unified cgroup2 rw 0 0\n");
  EXPECT_THAT(found, ElementsAre(Field(&Hierarchy::controllers, ElementsAre("cpu")),
                                 Field(&Hierarchy::folder, "/sys/fs/cgroup/systemd"),
                                 Field(&Hierarchy::folder, "/sys/fs/cgroup/unified")));
  EXPECT_TRUE(found.back().unified);
}

TEST(Cgroups, NamesLimitsAsEachVersionDoes) {
  const JailLimits resources{.cpus = 2, .memory_bytes = 4096};
  EXPECT_THAT(limit_files({.unified = true, .controllers = {"cpu", "memory", "pids"}}, resources),
              ElementsAre(Pair("cpu.max", "200000"), Pair("memory.max", "4096"), Pair("pids.max", "256")));
  EXPECT_THAT(limit_files({.controllers = {"cpu", "memory"}}, resources),
              ElementsAre(Pair("cpu.cfs_quota_us", "200000"), Pair("memory.limit_in_bytes", "4096")));
  EXPECT_THAT(limit_files({.unified = true}, resources), IsEmpty());
}

TEST(ProgramRoot, ReadsWhatLddPrints) {
  EXPECT_THAT(parse_libraries("\tlinux-vdso.so.1 (0x00007f)\n"
                              "\tlibz.so.1 => /opt/my libs/../lib/libz.so.1 (0x00007f)\n"
                              "\tlibgone.so => not found\n"
                              "\t/lib64/ld-linux.so.2 => /usr/lib64/ld-linux.so.2 (0x00007f)\n"),
              ElementsAre("/opt/lib/libz.so.1", "/lib64/ld-linux.so.2"));
  EXPECT_THAT(parse_libraries("\tstatically linked\n"), IsEmpty());
}

TEST(HostProcess, ANameCannotForgeTheFieldsAfterIt) {
  const auto facts =
      must(parse_process_facts("7 (a) S 2 (b) S 41 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 999 0 0\n"));
  EXPECT_EQ(facts.name, "a) S 2 (b");
  EXPECT_EQ(facts.parent, 41);
  EXPECT_EQ(facts.started, 999);
  EXPECT_FALSE(parse_process_facts("7 (short) S 1"));
}

TEST(Record, AReusedPidIsNotTheKeeper) {
  const testing::TempFolder folder;
  const Record record = must(Record::of(folder.path(), new_id("vm_")));
  must(make_folder(record.folder()));
  EXPECT_THAT(record.keeper(), FailsWith(Code::not_found, "ended"));

  ProcessFacts facts = must(HostProcess::open(::getpid())).facts();
  must(record.set_keeper(::getpid(), facts));
  EXPECT_EQ(must(record.keeper()).pid(), ::getpid());
  --facts.started;
  must(record.set_keeper(::getpid(), facts));
  EXPECT_THAT(record.keeper(), FailsWith(Code::not_found, "ended"));

  must(write_file(record.folder() / "keeper", ""));
  EXPECT_THAT(record.keeper(), FailsWith(Code::not_found, "ended"));
}

TEST(Record, AStartThatWaitedForADestroyGetsNoLock) {
  const testing::TempFolder folder;
  const Record record = must(Record::of(folder.path(), new_id("vm_")));
  must(make_folder(record.folder()));
  Fd destroying = must(record.lock(kNever));
  auto starting = std::async(std::launch::async, [&] { return record.lock(after(60s)); });
  EXPECT_EQ(starting.wait_for(50ms), std::future_status::timeout);
  must(remove_tree(record.folder()));
  destroying.reset();
  EXPECT_THAT(starting.get(), FailsWith(Code::not_found, ""));
}

TEST(Wire, CarriesDescriptorsErrorsAndTheEnd) {
  auto [near, far] = must(packet_socket_pair());
  Descriptors sent;
  sent.push_back(must(open_file("/proc/self/comm", O_RDONLY)));
  must(send_reply(near.get(), std::move(sent)));
  EXPECT_EQ(must(read_all(must(receive_reply(far.get(), kNever)).at(0).get(), 64)),
            must(read_file("/proc/self/comm")));

  must(send_reply(near.get(), fail(Code::disk_full, "no room")));
  EXPECT_THAT(receive_reply(far.get(), kNever), FailsWith(Code::disk_full, "no room"));
  EXPECT_THAT(send_packet(near.get(), std::string(1 << 20, 'x'), {}, kNever), FailsWith(Code::too_large, ""));
  near.reset();
  EXPECT_THAT(receive_reply(far.get(), kNever), FailsWith(Code::unavailable, "has gone"));
}

TEST(SyscallFilter, AVmmGetsUnixSocketsButNoNetworkOrProcess) {
  const SyscallFilter filter = must(SyscallFilter::for_vmm());
  const pid_t child = ::fork();
  if (child == 0) {
    if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || !filter.install()) ::_exit(1);
    if (::socket(AF_UNIX, SOCK_STREAM, 0) < 0) ::_exit(2);
    if (::socket(AF_INET, SOCK_STREAM, 0) >= 0 || errno != ENOSYS) ::_exit(3);
    ::_exit(::fork() < 0 && errno == ENOSYS ? 0 : 4);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace space::launcher
