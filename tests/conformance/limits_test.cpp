// What a guest may take of its host, and what it gives back.
#include <array>
#include <csignal>
#include <iostream>

#include "harness.h"
#include "launcher/timer_threads.h"
#include "protocol/network.h"

namespace space::conformance {
namespace {

// Each load below is at least four seconds' worth. Firecracker lets two through at once: its bucket is full,
// and on first running dry it is refilled for the time that it stood idle. A slow host only adds to the time,
// and the loads are small, so that with no limit they take far less.
constexpr Duration kLeastThrottledTime = 1900ms;

void expect_throttled(std::string_view what, const std::function<void()>& load) {
  const auto began = Steady::now();
  load();
  const auto taken = Steady::now() - began;
  std::cout << what << " took " << taken / 1ms << " ms\n";
  EXPECT_GE(taken, kLeastThrottledTime) << what;
}

int64_t private_mib(pid_t pid) {
  const std::string field = status_field(pid, "RssAnon");
  return parse_integer<int64_t>(split(trim(field), ' ').front()).value() / 1024;
}

// Empty if no hierarchy has the file.
std::string cgroup_file(const std::string& id, std::string_view name) {
  for (const fs::path& parent : cgroups_of_the_data_folder()) {
    if (const auto text = read_file(parent / id / name)) return std::string(trim(*text));
  }
  return "";
}

std::optional<pid_t> timer_thread_of(pid_t vmm) {
  const std::string name = concat("kvm-pit/", split(status_field(vmm, "NSpid"), '\t').back());
  for (const std::string& entry : must(list_folder("/proc"))) {
    const auto pid = parse_integer<pid_t>(entry);
    if (pid && status_field(*pid, "Name") == name) return pid;
  }
  return std::nullopt;
}

TEST_F(Conformance, FreedMemoryGoesBackToTheHost) {
  if (runtime_name() != "firecracker") GTEST_SKIP() << runtime_name() << " has no balloon";
  as_server([](Server& server) {
    const Guest guest = server.restore(server.template_files());
    const pid_t vmm = vmm_of(guest.spec.id);
    const std::string look = "md5sum /dev/shm/kept";
    const std::string kept = guest.run("head -c 1M /dev/urandom > /dev/shm/kept;" + look);
    const int64_t before = private_mib(vmm);
    guest.run("dd if=/dev/zero of=/dev/shm/ballast bs=1M count=80 status=none");
    const int64_t full = private_mib(vmm);
    ASSERT_GE(full, before + 64);

    guest.run("rm /dev/shm/ballast");
    EXPECT_TRUE(eventually([&] { return private_mib(vmm) <= full - 48; }));
    std::cout << "the VMM held " << before << ", " << full << " and then " << private_mib(vmm) << " MiB\n";
    EXPECT_EQ(server.restore(server.capture(guest)).run(look), kept);
  });
}

TEST_F(Conformance, TheLimitsOnADiskHold) {
  if (is_gvisor()) GTEST_SKIP() << "gVisor has no limit on its disk's speed";
  const auto expect_limit = [](runtime::RateLimits limits, const std::string& blocks) {
    const std::string read = "dd if=/dev/vda of=/dev/null iflag=direct status=none " + blocks;
    const auto measure = [&](Server& server) {
      // The template was captured with no limit.
      const Guest guest = server.restore(server.template_files());
      guest.run("dd count=0 status=none");
      expect_throttled("reading " + blocks, [&] { guest.run(read); });
    };
    as_server(measure, limits);
  };
  expect_limit({.disk_mib = 4}, "bs=256k count=64");
  expect_limit({.disk_operations = 10}, "bs=4k count=40");
}

TEST_F(Conformance, TheLimitOnANetworkHoldsBothWays) {
  if (runtime_name() != "firecracker") GTEST_SKIP() << runtime_name() << " has no limit on its network";
  const auto measure = [](Server& server) {
    constexpr size_t kBytes = 5 * kMiB;
    const Guest guest = server.restore(server.template_files());
    // This takes the gateway's place, in the machine's own namespace.
    Listener listener(must(server.launcher().open_egress(guest.spec.id)).tcp);
    guest.start(concat("bash -c 'exec 3<>/dev/tcp/", protocol::kWorkloadLink.host_address, "/9; head -c ",
                       kBytes, " <&3 >/dev/null; printf . >&3; head -c ", kBytes, " /dev/zero >&3'"));
    Socket socket = must(listener.accept(after(kPatience)));
    std::array<char, 64 * kKiB> buffer;
    expect_throttled("5 MiB to the guest", [&] {
      must(socket.write(std::string(kBytes, 'x'), after(kPatience)));
      EXPECT_EQ(must(socket.read({buffer.data(), 1}, after(kPatience))), 1);
    });
    expect_throttled("5 MiB from the guest", [&] {
      size_t received = 0;
      while (const size_t got = must(socket.read(buffer, after(kPatience)))) received += got;
      EXPECT_EQ(received, kBytes);
    });
  };
  as_server(measure, {.network_mib = 1});
}

TEST_F(Conformance, AMachineGetsNoSwap) {
  const std::string id = Server::new_machine_id();
  as_server([&](Server& server) { server.restore(server.template_files(), id); });
  const bool unified = !cgroup_file(id, "memory.max").empty();
  const std::string memory = cgroup_file(id, unified ? "memory.max" : "memory.limit_in_bytes");
  ASSERT_NE(memory, "");
  if (!unified) {
    EXPECT_EQ(cgroup_file(id, "memory.swappiness"), "0");
  }
  const std::string most = cgroup_file(id, unified ? "memory.swap.max" : "memory.memsw.limit_in_bytes");
  if (most.empty()) GTEST_SKIP() << "this kernel does not count swap";
  EXPECT_EQ(most, unified ? "0" : memory);
}

TEST_F(Conformance, AMachineInTheBackgroundHasATenthOfTheWeight) {
  const std::string id = Server::new_machine_id();
  as_server([&](Server& server) { server.restore(server.template_files(), id); });
  const bool unified = !cgroup_file(id, "cpu.weight").empty();
  const auto weight = [&] { return cgroup_file(id, unified ? "cpu.weight" : "cpu.shares"); };
  as_server([&](Server& server) { must(server.launcher().set_background(id, true)); });
  EXPECT_EQ(weight(), unified ? "10" : "102");
  as_server([&](Server& server) { must(server.launcher().set_background(id, false)); });
  EXPECT_EQ(weight(), unified ? "100" : "1024");
}

class TimerThread : public Conformance {
 protected:
  void SetUp() override {
    if (runtime_name() != "firecracker") GTEST_SKIP() << runtime_name() << " has no interval timer";
    if (status_field(2, "Name") != "kthreadd") GTEST_SKIP() << "this is not the host's PID namespace";
  }

  static bool is_confined(const std::string& id) {
    return proc_file(timer_thread_of(vmm_of(id)).value(), "cgroup").contains(id);
  }
};

// Each move takes the host's lock on all cgroups.
TEST_F(TimerThread, IsMovedOnceItWorksAndNotByAStart) {
  as_server([](Server& server) {
    const Deadline first_batch = after(launcher::kTimerBatchPeriod);
    const Guest idle = server.restore(server.template_files());
    // In the KVM lab, a program of a restored guest cannot use ports.
    const Guest busy = server.boot(server.template_files().folder);
    // Three times "mov al, N; out PORT, al" have its first channel tick each millisecond.
    busy.run(R"(python3 -c 'import ctypes, mmap
assert ctypes.CDLL(None).ioperm(0x40, 4, 1) == 0
code = mmap.mmap(-1, 4096, prot=7)
code.write(bytes.fromhex("b034e643 b0a9e640 b004e640 c3"))
ctypes.CFUNCTYPE(None)(ctypes.addressof(ctypes.c_char.from_buffer(code)))()')");
    EXPECT_TRUE(eventually([&] { return is_confined(busy.spec.id) || Steady::now() > first_batch; }));
    EXPECT_FALSE(is_confined(idle.spec.id));
    EXPECT_LT(Steady::now(), first_batch) << "the batch may have moved them";
  });
}

TEST_F(TimerThread, IsMovedWhenItsServerIsKilled) {
  const std::array ids{Server::new_machine_id(), Server::new_machine_id()};
  run_server([&](Server& server) {
    for (const std::string& id : ids) server.restore(server.template_files(), id);
    std::ignore = std::raise(SIGKILL);
  });
  for (const std::string& id : ids) EXPECT_TRUE(eventually([&] { return is_confined(id); }));
}

}  // namespace
}  // namespace space::conformance
