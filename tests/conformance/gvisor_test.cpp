// What gVisor does in a way of its own: its jail, its saved files, and what stands in for a kernel's
// services.
#include <poll.h>

#include <csignal>

#include "harness.h"
#include "launcher/confine.h"

namespace space::conformance {
namespace {

class Gvisor : public Conformance {
 protected:
  void SetUp() override {
    if (!is_gvisor()) GTEST_SKIP() << runtime_name() << " is not gVisor";
  }
};

fs::path namespace_of(pid_t pid, std::string_view kind) {
  return fs::read_symlink(concat("/proc/", pid, "/ns/", kind));
}

void await_end(const Guest& guest) {
  must(wait_for(guest.vm->exit_descriptor(), POLLIN, after(kPatience)));
}

TEST_F(Gvisor, NoProcessOfItsJailIsRootOrSharesAnything) {
  const std::array ids{Server::new_machine_id(), Server::new_machine_id()};
  as_server([&](Server& server) {
    for (const std::string& id : ids) server.restore(server.template_files(), id).start("sleep 9999");
  });
  const pid_t sibling = vmm_of(ids[1]);
  const std::string own_user = status_field(vmm_of(ids[0]), "Uid");
  EXPECT_GT(parse_integer<uid_t>(split(own_user, '\t').front()), launcher::kFirstJailUid);
  EXPECT_NE(own_user, status_field(sibling, "Uid"));
  const std::vector<pid_t> processes = processes_of(ids[0]);
  EXPECT_GT(processes.size(), 3);
  for (const pid_t pid : processes) {
    EXPECT_EQ(status_field(pid, "Uid"), own_user);
    EXPECT_EQ(status_field(pid, "NoNewPrivs"), "1");
    EXPECT_EQ(status_field(pid, "Seccomp"), "2");
    // Whatever capabilities it has count for nothing on the host.
    if (namespace_of(pid, "user") == namespace_of(::getpid(), "user")) {
      EXPECT_EQ(status_field(pid, "CapPrm"), "0000000000000000");
    }
    for (const char* kind : {"mnt", "pid", "net", "ipc", "uts", "cgroup"}) {
      EXPECT_NE(namespace_of(pid, kind), namespace_of(::getpid(), kind));
      EXPECT_NE(namespace_of(pid, kind), namespace_of(sibling, kind));
    }
    for (const char* path : {"etc/passwd", "run", "var", "dev/kvm"})
      EXPECT_FALSE(path_exists(concat("/proc/", pid, "/root/", path))) << path;
    EXPECT_THAT(proc_file(pid, "mountinfo"),
                ::testing::Not(::testing::ContainsRegex(" - (erofs|ext4|overlay) /dev/loop")));
  }
  EXPECT_FALSE(path_exists(concat("/proc/", vmm_of(ids[0]), "/root/files")));
}

TEST_F(Gvisor, RootCannotCutTheAgentOff) {
  as_server([](Server& server) {
    const Guest guest = server.restore(server.template_files());
    guest.run(
        "kill -KILL 1; kill -STOP 1; kill -TERM 1; ip addr flush dev eth0 || true; ip link set eth0 down || "
        "true;"
        "umount -l /dev/spaceport");
    EXPECT_EQ(server.restore(server.capture(guest)).run("echo copy"), "copy\n");
    EXPECT_EQ(guest.run("echo here"), "here\n");
  });
}

TEST_F(Gvisor, RunningOutOfMemoryEndsProcessesAndNotTheGuest) {
  as_server([](Server& server) {
    const Guest guest = server.restore(server.template_files());
    const std::string bystander = guest.run("sleep 9999 >/dev/null 2>&1 & printf $!");
    const auto status_of = [&](const std::string& program) {
      return guest.run(concat("s=0; python3 -c '", program, "' 2>/dev/null || s=$?; printf $s"));
    };
    EXPECT_EQ(status_of("import time; a = b\"x\" * (600 << 20); time.sleep(60)"), "137");
    EXPECT_EQ(status_of("import time; a = open(\"/dev/urandom\", \"rb\", 0).read(600 << 20); time.sleep(60)"),
              "137");
    EXPECT_EQ(status_of("import os; f = os.memfd_create(\"m\")\nwhile 1: os.write(f, b\"x\" * (1 << 20))"),
              "137");
    // The parent ends the rest, once one of twelve has been killed.
    EXPECT_EQ(status_of("import os, time\nos.setsid()\nfor _ in range(12):\n"
                        "  if not os.fork(): a = b\"x\" * (40 << 20); time.sleep(60); os._exit(0)\n"
                        "os.killpg(0, 15 if os.wait()[1] == 9 else 1)"),
              "143");
    EXPECT_THAT(guest.run("! head -c 1G /dev/zero > /dev/shm/all; rm /dev/shm/all"),
                ::testing::HasSubstr("No space left"));
    guest.run("kill -0 " + bystander);
  });
}

TEST_F(Gvisor, ARebootAndAPowerOffKeepEveryFile) {
  as_server([](Server& server) {
    for (const auto& [command, kind] : {std::pair("0x1234567", runtime::EndKind::reboot),
                                        std::pair("0x4321fedc", runtime::EndKind::power_off)}) {
      const Guest guest = server.restore(server.template_files());
      guest.start(
          concat("echo new > /tmp/note; rm /etc/issue; python3 -c 'import ctypes; reboot = "
                 "ctypes.CDLL(None).reboot; reboot(0); reboot(",
                 command, ")'"));
      await_end(guest);
      EXPECT_EQ(server.runtime().kind_of_end(guest.spec.id), kind);
      EXPECT_FALSE(server.runtime().lost_writes(guest.spec.folder));
      EXPECT_EQ(server.boot(guest.spec.folder).run("test ! -e /etc/issue; cat /tmp/note"), "new\n");
    }
  });
}

TEST_F(Gvisor, ACrashKeepsWhatWasWrittenBeforeTheTimeThatItNames) {
  const std::string id = Server::new_machine_id();
  as_server(
      [&](Server& server) { server.restore(server.template_files(), id).run("echo kept > /root/note"); });
  const Timestamp written = now();
  // No server runs meanwhile, but for these looks.
  ASSERT_TRUE(eventually([&] {
    return run_server([&](Server& server) {
             if (server.runtime().lost_writes(server.spec_of(id).folder).value().since <= written) ::_exit(1);
           }) == 0;
  }));
  must(check(::kill(vmm_of(id), SIGKILL), "kill gVisor"));
  ASSERT_TRUE(eventually([&] { return processes_of(id).empty(); }));
  as_server([&](Server& server) {
    const fs::path folder = server.spec_of(id).folder;
    EXPECT_GT(server.runtime().lost_writes(folder).value().since, written);
    EXPECT_EQ(server.boot(folder).run("cat /root/note"), "kept\n");
  });
}

}  // namespace
}  // namespace space::conformance
