// What the host sees: confinement, servers that die, and what is left afterwards.
#include <linux/loop.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "harness.h"
#include "launcher/process.h"

namespace space::conformance {
namespace {

using ::testing::ElementsAre;
using testing::FailsWith;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using ::testing::UnorderedElementsAre;

pid_t launcher_pid(pid_t server) {
  for (const std::string& name : must(list_folder("/proc"))) {
    const pid_t pid = parse_integer<pid_t>(name).value_or(0);
    if (status_field(pid, "PPid") == concat(server)) return pid;
  }
  throw std::runtime_error("the server has no launcher");
}

size_t loop_devices_of_the_pool() {
  const auto names = must(list_folder("/sys/block"));
  struct stat image{};
  if (::stat((launcher_options().data_dir / "pool.img").c_str(), &image) < 0) return 0;
  return std::ranges::count_if(names, [&](const std::string& name) {
    if (!read_file(concat("/sys/block/", name, "/loop/backing_file")).value_or("").contains("pool.img"))
      return false;
    const Result<Fd> device = open_file("/dev/" + name, O_RDONLY);
    loop_info64 attached{};
    return device && ::ioctl(device->get(), LOOP_GET_STATUS64, &attached) == 0 &&
           attached.lo_device == image.st_dev && attached.lo_inode == image.st_ino;
  });
}

void expect_unprivileged(pid_t pid) {
  for (const char* set : {"CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"}) {
    EXPECT_EQ(status_field(pid, set), "0000000000000000") << set;
  }
  EXPECT_EQ(status_field(pid, "NoNewPrivs"), "1");
  const std::string uids = status_field(pid, "Uid");
  EXPECT_THAT(split(uids, '\t'), ::testing::AllOf(SizeIs(4), ::testing::Each(::testing::Ne("0"))));
}

TEST_F(Conformance, EachVmmIsConfined) {
  if (is_gvisor()) GTEST_SKIP() << "gVisor has a jail, and a test, of its own";
  const std::string first = Server::new_machine_id();
  const std::string second = Server::new_machine_id();
  as_server([&](Server& server) {
    expect_unprivileged(::getpid());
    server.restore(server.template_files(), first);
    server.restore(server.template_files(), second);
  });

  ASSERT_THAT(processes_of(first), SizeIs(2));
  const pid_t sibling = vmm_of(second);
  for (const pid_t pid : processes_of(first)) {
    expect_unprivileged(pid);
    EXPECT_EQ(status_field(pid, "Seccomp"), "2");
    EXPECT_NE(status_field(pid, "Uid"), status_field(sibling, "Uid"));
    for (const char* kind : {"mnt", "pid", "net", "ipc", "uts", "cgroup"}) {
      const auto space_of = [&](pid_t of) { return fs::read_symlink(concat("/proc/", of, "/ns/", kind)); };
      EXPECT_NE(space_of(pid), space_of(::getpid()));
      EXPECT_NE(space_of(pid), space_of(sibling));
    }
  }

  const pid_t vmm = vmm_of(first);
  EXPECT_EQ(proc_file(vmm, "environ"), "");
  if (runtime_name() == "firecracker") {
    EXPECT_FALSE(fs::equivalent(concat("/proc/", vmm, "/exe"), concat("/proc/", sibling, "/exe")));
  }
  for (const char* path : {"etc/passwd", "proc", "sys", "run"}) {
    EXPECT_FALSE(path_exists(concat("/proc/", vmm, "/root/", path))) << path;
  }
  std::vector<std::string_view> writable;
  const std::string mounts = proc_file(vmm, "mountinfo");
  for (const std::string_view line : split(trim(mounts), '\n')) {
    if (const auto fields = split(line, ' '); fields.at(5).starts_with("rw")) writable.push_back(fields[4]);
  }
  EXPECT_THAT(writable, UnorderedElementsAre("/files/disk", "/scratch"));

  std::vector<std::string_view> links;
  const std::string devices = proc_file(vmm, "net/dev");
  for (const std::string_view line : split(devices, '\n')) {
    if (line.contains(':')) links.push_back(trim(split(line, ':').front()));
  }
  EXPECT_THAT(links, ::testing::IsSupersetOf({"lo", "workload", "agent"}));
  // Each route leads down a tap.
  std::vector<std::string_view> routes;
  const std::string table = proc_file(vmm, "net/route");
  for (const std::string_view line : split(trim(table), '\n')) routes.push_back(split(line, '\t').front());
  EXPECT_THAT(routes, ElementsAre("Iface", "workload", "agent"));
}

TEST_F(Conformance, AVmOutlivesAServerThatIsKilledInACapture) {
  const std::string id = Server::new_machine_id();
  as_server([&](Server& server) {
    server.restore(server.template_files(), id).run("sleep 9999 >/dev/null 2>&1 & echo $! > /dev/shm/pid");
  });
  const auto adopt = [&](Server& server) {
    EXPECT_THAT(must(server.launcher().list()), ElementsAre(id));
    auto vm = must(server.runtime().adopt(server.spec_of(id)));
    must(vm->resume());
    return server.greet(server.spec_of(id), std::move(vm));
  };

  // Its files appear during the freeze, and during the merge that follows.
  for (const char* file : is_gvisor() ? std::array{"files", "root"} : std::array{"disk", "devices"}) {
    const int status = run_server([&](Server& server) {
      const Guest guest = adopt(server);
      guest.run("head -c 8M /dev/urandom >> /dev/shm/noise; md5sum /dev/shm/noise > /dev/shm/sum");
      const runtime::SnapshotFiles into = server.new_snapshot_folder();
      const std::jthread killer([&](const std::stop_token& stop) {
        while (!path_exists(into.folder / file) && !stop.stop_requested()) std::this_thread::sleep_for(200us);
        std::ignore = ::raise(SIGKILL);
      });
      must(guest.vm->capture(into, runtime::AfterCapture::run));
    });
    EXPECT_TRUE(WIFSIGNALED(status));
  }

  as_server([&](Server& server) {
    const std::string look = "kill -0 $(cat /dev/shm/pid); md5sum -c /dev/shm/sum";
    const Guest guest = adopt(server);
    guest.run(look);
    server.restore(server.capture(guest)).run(look);
  });
  EXPECT_LE(loop_devices_of_the_pool(), 1);
}

TEST_F(Conformance, AVmmThatEndsWithNoServerKeepsItsCause) {
  const std::string id = Server::new_machine_id();
  as_server([&](Server& server) { server.restore(server.template_files(), id); });
  const auto vmm = must(launcher::HostProcess::open(vmm_of(id)));
  auto keeper = must(launcher::HostProcess::open(vmm.facts().parent));
  if (is_gvisor()) keeper = must(launcher::HostProcess::open(keeper.facts().parent));
  vmm.kill();
  must(keeper.wait_until_ended(after(kPatience)));
  as_server([&](Server& server) {
    EXPECT_THAT(must(server.launcher().list()), ElementsAre(id));
    EXPECT_THAT(server.runtime().adopt(server.spec_of(id)), FailsWith(Code::not_found, "killed by signal 9"));
  });
}

TEST_F(Conformance, AVmmsOwnCrashIsReportedWithItsCause) {
  const std::string id = Server::new_machine_id();
  as_server([&](Server& server) { server.restore(server.template_files(), id); });
  // gVisor's kernel passes on to the guest whatever signal it can catch.
  if (is_gvisor()) GTEST_SKIP() << "no signal makes gVisor crash by itself";
  must(check(::kill(vmm_of(id), SIGSEGV), "signal the VMM"));
  ASSERT_TRUE(eventually([&] { return processes_of(id).empty(); }));
  as_server([&](Server& server) {
    EXPECT_THAT(server.runtime().adopt(server.spec_of(id)),
                ::testing::AnyOf(
                    FailsWith(Code::not_found, "QEMU was killed by signal 11 (SIGSEGV)"),
                    FailsWith(Code::not_found, "Firecracker failed with status 150 (a segmentation fault)")));
  });
}

TEST_F(Conformance, ASecondServerAndABadIdAreRefused) {
  {
    const Fd lock = must(open_file(launcher_options().data_dir / "server.lock", O_RDWR));
    must(check(::flock(lock.get(), LOCK_EX), "lock"));
    EXPECT_THAT(launcher::Launcher::start(launcher_options()), FailsWith(Code::conflict, "--data-dir"));
  }
  as_server([](Server& server) {
    EXPECT_THAT(server.launcher().destroy("../pool"), FailsWith(Code::invalid, "not a machine id"));
    EXPECT_TRUE(server.launcher().destroy(Server::new_machine_id()));
  });
}

TEST_F(Conformance, AFolderThatAnotherUserPreparedIsRefused) {
  const testing::TempFolder folder;
  const fs::path lock = folder.path() / "server.lock";
  must(write_file(lock, ""));
  for (const fs::path& path : {folder.path(), lock})
    must(check(::chown(path.c_str(), 65534, 65534), "chown"));
  EXPECT_THAT(launcher::Launcher::start({.data_dir = folder.path()}),
              FailsWith(Code::failed_precondition, "other than root"));
}

TEST_F(Conformance, TheLauncherOutlastsTheSignalsThatStopAServer) {
  const auto serve = [](Server& server) {
    must(server.launcher().destroy(Server::new_machine_id()));
    ::raise(SIGSTOP);
    EXPECT_TRUE(server.launcher().destroy(Server::new_machine_id()));
  };
  const auto signal_launcher = [](pid_t server) {
    siginfo_t stopped{};
    must(check(::waitid(P_PID, server, &stopped, WSTOPPED | WEXITED | WNOWAIT), "wait"));
    const pid_t launcher = launcher_pid(server);
    EXPECT_NE(::getsid(launcher), ::getsid(server));
    for (const int number : {SIGTERM, SIGINT, SIGHUP, SIGPWR}) ::kill(launcher, number);
    ::kill(server, SIGCONT);
  };
  EXPECT_EQ(run_server(serve, signal_launcher), 0);
}

TEST_F(Conformance, NothingIsLeftEvenIfServerAndLauncherAreKilledInAStart) {
  std::vector<std::string> ids = {Server::new_machine_id()};
  as_server([&](Server& server) { server.restore(server.template_files(), ids.front()); });
  for (const auto delay : {0ms, 3ms, 15ms}) {
    const std::string& id = ids.emplace_back(Server::new_machine_id());
    const auto start = [&](Server& server) {
      const runtime::SnapshotFiles from = server.template_files();
      std::ignore = server.runtime().restore(server.prepare(from, id), from);
      ::pause();
    };
    run_server(start, [&](pid_t server) {
      const Deadline deadline = after(kPatience);
      while (!path_exists(launcher_options().data_dir / "machines" / id) && Steady::now() < deadline) {
        std::this_thread::sleep_for(200us);
      }
      const auto launcher = must(launcher::HostProcess::open(launcher_pid(server)));
      std::this_thread::sleep_for(delay);
      launcher.kill();
      ::kill(server, SIGKILL);
    });
  }

  as_server([&](Server& server) {
    EXPECT_EQ(must(server.launcher().list()), ids);
    server.destroy_all();
  });
  for (const std::string& id : ids) EXPECT_THAT(processes_of(id), IsEmpty());
  EXPECT_THAT(cgroups_of_the_data_folder(), IsEmpty());
  EXPECT_THAT(must(list_folder(launcher_options().data_dir / "machines")), IsEmpty());
  EXPECT_THAT(must(read_file("/proc/self/mountinfo")), ::testing::Not(HasSubstr("/run/spaceport")));
  EXPECT_TRUE(eventually([] { return loop_devices_of_the_pool() == 0; }));
}

}  // namespace
}  // namespace space::conformance
