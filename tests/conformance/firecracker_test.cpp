// What a start and a freeze cost under Firecracker, in counts that are the same on any host.
#include <sys/stat.h>

#include <iostream>

#include "harness.h"
#include "runtime/memory_image.h"

namespace space::conformance {
namespace {

class Firecracker : public Conformance {
 protected:
  void SetUp() override {
    if (runtime_name() != "firecracker") GTEST_SKIP() << runtime_name() << " is not Firecracker";
  }
};

constexpr const char* kCountFilledMib =
    R"(python3 -c 'f = open("/dev/shm/ballast", "rb"); print(sum(f.read(2**20) == b"a" * 2**20 for _ in range(96)))')";

// Only root may read these.
uint64_t io_count(pid_t process, std::string_view name, std::string_view file = "io") {
  const std::string text = proc_file(process, file);
  for (const std::string_view line : split(text, '\n')) {
    if (line.starts_with(concat(name, ": "))) return parse_integer<uint64_t>(split(line, ' ').at(1)).value();
  }
  throw std::runtime_error(concat("process ", process, " has no count of ", name));
}

// The API's thread calls write(2) once for each, to wake the main thread.
uint64_t requests_served(pid_t vmm) {
  for (const std::string& thread : must(list_folder(concat("/proc/", vmm, "/task")))) {
    if (proc_file(vmm, concat("task/", thread, "/comm")) == "fc_api\n")
      return io_count(vmm, "syscw", concat("task/", thread, "/io"));
  }
  throw std::runtime_error("Firecracker has no thread for its API");
}

uint64_t major_faults(pid_t process) {
  const std::string stat = proc_file(process, "stat");
  return parse_integer<uint64_t>(split(std::string_view(stat).substr(stat.rfind(')') + 2), ' ').at(9))
      .value();
}

// Firecracker writes the pages that it saves itself, and only while its guest is frozen. Those that it writes
// to a file are charged to its scratch folder, which is measured here when the guest is let run again.
class FreezeMeter : public runtime::Room {
 public:
  explicit FreezeMeter(Fd scratch) : scratch_(std::move(scratch)) {}

  bool holds_guests() const override {
    struct stat status{};
    if (::fstatat(scratch_.get(), "memory", &status, 0) == 0)
      copied_ = std::max<uint64_t>(copied_, status.st_blocks * 512);
    return false;
  }

  uint64_t take_copied_kib() { return std::exchange(copied_, 0) / kKiB; }

 private:
  Fd scratch_;
  mutable uint64_t copied_ = 0;
};

// Gives the KiB of memory that Firecracker copied while the guest was frozen for a capture after `script`.
uint64_t kib_copied_in_freeze(Server& server, runtime::MachineSpec spec, const std::string& script) {
  FreezeMeter meter(must(server.launcher().attach(spec.id)).scratch);
  spec.room = &meter;
  const Guest guest = server.greet(spec, must(server.runtime().adopt(spec)));
  server.capture(guest);
  meter.take_copied_kib();
  guest.run(script);
  server.capture(guest);
  const uint64_t kib = meter.take_copied_kib();
  EXPECT_GT(kib, 0);
  EXPECT_THAT(guest.vm->console(), ::testing::Not(::testing::HasSubstr("Error")));
  std::cout << "the freeze copied " << kib << " KiB after: " << script << '\n';
  return kib;
}

TEST_F(Firecracker, ARestoreTakesTwoRequests) {
  const std::string id = Server::new_machine_id();
  as_server([&](Server& server) { server.restore(server.template_files(), id); });
  EXPECT_EQ(requests_served(vmm_of(id)), 2);
}

TEST_F(Firecracker, ARestoreLiftsTheLimitsThatItsSnapshotHolds) {
  const auto saved = [](Server& server) { return runtime::SnapshotFiles{server.spec_of("limited").folder}; };
  const auto save = [&](Server& server) {
    must(rename_path(server.capture(server.restore(server.template_files())).folder, saved(server).folder));
  };
  const runtime::RateLimits limits{.disk_mib = 50, .disk_operations = 5000, .network_mib = 5};
  as_server(save, limits);
  const auto requests_under = [&](runtime::RateLimits present) {
    const std::string id = Server::new_machine_id();
    as_server([&](Server& server) { server.restore(saved(server), id); }, present);
    return requests_served(vmm_of(id));
  };
  EXPECT_EQ(requests_under(limits), 2);
  EXPECT_EQ(requests_under({}), 4);
}

TEST_F(Firecracker, AWakeFindsThePagesThatItUsedInThePageCache) {
  const std::string work = "python3 -c pass";
  const auto kib_read_by_vmm = [&](bool has_working_set) {
    const std::string id = Server::new_machine_id();
    as_server([&](Server& server) {
      const Guest guest = server.restore(server.template_files());
      guest.run(work);
      // A snapshot's memory is a new reflink, so none of it is cached.
      const runtime::SnapshotFiles asleep = server.capture(guest, runtime::AfterCapture::stay_paused);
      if (!has_working_set) must(remove_tree(asleep.folder / "working-set"));
      server.restore(asleep, id).run(work);
    });
    const pid_t vmm = vmm_of(id);
    const uint64_t kib = io_count(vmm, "read_bytes") / kKiB;
    std::cout << "the VMM took " << major_faults(vmm) << " major faults, and read " << kib << " KiB\n";
    return kib;
  };
  const uint64_t with_working_set = kib_read_by_vmm(true);
  EXPECT_LT(with_working_set, kib_read_by_vmm(false) / 2);
}

TEST_F(Firecracker, AFreezeDoesNotGrowWithTheMemoryThatWasWritten) {
  as_server([](Server& server) {
    const runtime::MachineSpec spec = server.restore(server.template_files()).spec;
    // First pages that are new to the VMM, and then the same ones again.
    EXPECT_LT(kib_copied_in_freeze(server, spec, fill_memory('a')), 8192);
    EXPECT_LT(kib_copied_in_freeze(server, spec, fill_memory('b')), 8192);
  });
}

TEST_F(Firecracker, MemoryThatWasWipedAndFreedIsInNeitherTheFreezeNorTheSnapshot) {
  const std::string id = Server::new_machine_id();
  const std::string page(runtime::kPageBytes, 'a');
  const auto marked_pages = [&](const runtime::SnapshotFiles& files) {
    const Fd memory = must(open_file(files.memory(), O_RDONLY));
    std::string found(page.size(), '\0');
    size_t count = 0;
    for (uint64_t at = 0; must(read_at(memory.get(), found, at)) > 0; at += page.size())
      count += found == page ? 1 : 0;
    return count;
  };
  as_server([&](Server& server) {
    const Guest guest = server.restore(server.template_files(), id);
    guest.run(fill_memory('a'));
    EXPECT_GT(marked_pages(server.capture(guest)), 20'000);
  });
  as_server([&](Server& server) {
    // The guest reports its free pages two seconds after they were freed, a part at a time.
    EXPECT_LT(kib_copied_in_freeze(server, server.spec_of(id),
                                   concat(fill_memory('b'), "; rm /dev/shm/ballast; sleep 8")),
              8192);
    const Guest guest = server.greet(server.spec_of(id), must(server.runtime().adopt(server.spec_of(id))));
    // Python's own buffers of a MiB may be left.
    EXPECT_LT(marked_pages(server.capture(guest)), 1024);
  });
}

TEST_F(Firecracker, MemoryAboveTheDevicesIsCopiedAheadToo) {
  as_server([](Server& server) {
    const auto large = [&](const runtime::SnapshotFiles& from) {
      runtime::MachineSpec spec = server.prepare(from, Server::new_machine_id());
      spec.size.memory_mib = 4096;
      return spec;
    };
    const auto restore = [&](const runtime::SnapshotFiles& from) {
      const runtime::MachineSpec spec = large(from);
      return server.greet(spec, must(server.runtime().restore(spec, from)));
    };
    const runtime::MachineSpec first = large(server.template_files());
    const Guest guest =
        restore(server.capture(server.greet(first, must(server.runtime().boot(first, server.kernel())))));
    // Linux gives out its highest memory first.
    EXPECT_LT(kib_copied_in_freeze(server, guest.spec, fill_memory('a')), 8192);
    const Guest adopted = server.greet(guest.spec, must(server.runtime().adopt(guest.spec)));
    EXPECT_EQ(restore(server.capture(adopted)).run(kCountFilledMib), "96\n");
  });
}

TEST_F(Firecracker, OneTouchOfMemoryChangesOnePage) {
  as_server([](Server& server) {
    runtime::MachineSpec spec = server.prepare(server.template_files(), Server::new_machine_id());
    // Linux uses no huge pages in less than 512 MiB.
    spec.size.memory_mib = 1024;
    const Guest guest = server.greet(spec, must(server.runtime().boot(spec, server.kernel())));
    guest.run("python3 -c 'import mmap'");
    server.capture(guest);
    const std::string touch =
        "python3 -c 'import mmap; m = mmap.mmap(-1, 2**27, mmap.MAP_PRIVATE); m[::2**21] = bytes(64)'";
    // Nothing is copied ahead of a guest that was booted, so this is all that has changed.
    EXPECT_LT(kib_copied_in_freeze(server, spec, touch), 32768);
  });
}

}  // namespace
}  // namespace space::conformance
