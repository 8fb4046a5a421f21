// What a guest goes through.
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <array>

#include "base/digest.h"
#include "harness.h"
#include "protocol/network.h"
#include "runtime/memory_image.h"

namespace space::conformance {
namespace {

using testing::FailsWith;
using ::testing::HasSubstr;

uint64_t data_bytes(const fs::path& path) {
  const Fd file = must(open_file(path, O_RDONLY));
  uint64_t bytes = 0;
  for (const runtime::Range& range : must(runtime::data_ranges(file.get(), must(file_size(file.get()))))) {
    bytes += range.length;
  }
  return bytes;
}

// Where on the disk each page of a file lies.
std::set<uint64_t> blocks_of(const fs::path& path) {
  constexpr uint32_t kExtents = 65536;
  const Fd file = must(open_file(path, O_RDONLY));
  std::vector<uint64_t> storage((sizeof(fiemap) + (kExtents * sizeof(fiemap_extent))) / sizeof(uint64_t));
  auto* map = reinterpret_cast<fiemap*>(storage.data());
  map->fm_length = FIEMAP_MAX_OFFSET;
  map->fm_extent_count = kExtents;
  must(check(::ioctl(file.get(), FS_IOC_FIEMAP, map), "map ", path));
  std::set<uint64_t> blocks;
  for (const fiemap_extent& extent : std::span(&map->fm_extents[0], map->fm_mapped_extents)) {
    for (uint64_t at = 0; at < extent.fe_length; at += runtime::kPageBytes)
      blocks.insert(extent.fe_physical + at);
  }
  return blocks;
}

std::string digest_of(const fs::path& path) {
  const Fd file = must(open_file(path, O_RDONLY));
  std::string digests;
  for (const runtime::Range& range : must(runtime::data_ranges(file.get(), must(file_size(file.get()))))) {
    std::string bytes(range.length, '\0');
    must(read_at(file.get(), bytes, range.offset));
    digests += sha256(bytes);
  }
  return digests;
}

TEST_F(Conformance, SiblingsShareNothingThatTheyWrite) {
  as_server([](Server& server) {
    const runtime::SnapshotFiles from = server.template_files();
    EXPECT_LT(data_bytes(from.memory()), kSize.memory_mib * kMiB * 3 / 4);
    const std::string before = digest_of(from.memory());

    const Guest first = server.restore(from);
    first.run("echo first > /root/mine; echo first > /dev/shm/mine; sync");
    const Guest second = server.restore(from);
    second.run("test ! -e /root/mine; test ! -e /dev/shm/mine; echo second > /root/mine; sync");
    EXPECT_EQ(first.run("find /proc/sys/vm -name drop_caches -exec sh -c 'echo 3 > {}' ';' ; cat /root/mine "
                        "/dev/shm/mine"),
              "first\nfirst\n");
    EXPECT_EQ(digest_of(from.memory()), before);
  });
}

TEST_F(Conformance, APausedGuestIsSilentUntilResumed) {
  as_server([](Server& server) {
    const Guest guest = server.restore(server.template_files());
    const auto expect_silence = [&] {
      EXPECT_THAT(guest.agent->call(protocol::Sync{}, after(300ms)), FailsWith(Code::timed_out, ""));
    };
    must(guest.vm->pause());
    must(guest.vm->pause());
    expect_silence();
    must(guest.vm->resume());
    must(guest.vm->resume());
    EXPECT_EQ(guest.run("echo back"), "back\n");

    server.capture(guest, runtime::AfterCapture::stay_paused);
    expect_silence();
    const runtime::SnapshotFiles of_paused = server.capture(guest, runtime::AfterCapture::run);
    EXPECT_EQ(guest.run("echo again"), "again\n");
    EXPECT_EQ(server.restore(of_paused).run("echo copy"), "copy\n");
  });
}

TEST_F(Conformance, CapturesKeepProcessesMemoryAndUnsyncedFiles) {
  as_server([](Server& server) {
    const Guest guest = server.restore(server.template_files());
    const std::string pid = guest.run("sleep 9999 >/dev/null 2>&1 & printf $!");
    const std::string look = concat("kill -0 ", pid, "; cat /root/rounds; md5sum /dev/shm/noise");
    const std::string one =
        guest.run("head -c 4M /dev/urandom > /dev/shm/noise; echo 1 > /root/rounds;" + look);
    const runtime::SnapshotFiles first = server.capture(guest);
    const std::string two = guest.run("echo 2 >> /root/rounds;" + look);
    const runtime::SnapshotFiles second = server.capture(guest);
    EXPECT_EQ(server.restore(first).run(look), one);

    const std::set<uint64_t> old_blocks = blocks_of(first.memory());
    const std::set<uint64_t> new_blocks = blocks_of(second.memory());
    const size_t shared =
        std::ranges::count_if(new_blocks, [&](uint64_t at) { return old_blocks.contains(at); });
    EXPECT_GT(shared, new_blocks.size() * 3 / 4);

    const Guest child = server.restore(second);
    must(remove_tree(first.folder));
    must(remove_tree(second.folder));
    EXPECT_EQ(child.run(look), two);
    const std::string three = child.run("echo 3 >> /root/rounds;" + look);
    EXPECT_EQ(server.restore(server.capture(child)).run(look), three);
    EXPECT_EQ(guest.run(look), two);
  });
}

TEST_F(Conformance, CapturesUnderLoadAreOfOneInstant) {
  as_server([](Server& server) {
    const Guest guest = server.restore(server.template_files());
    // Each round goes to the disk and comes back past the page cache, so memory and disk must agree.
    guest.start(R"(cd /root; round=0
      until test -e stop; do
        round=$((round + 1))
        yes $round | head -c 1M > /dev/shm/expected
        dd if=/dev/shm/expected of=data bs=64k oflag=direct conv=notrunc status=none
        dd if=data bs=64k iflag=direct status=none | cmp - /dev/shm/expected || touch torn
        touch going
      done
      touch stopped)");
    guest.run("until test -e /root/going; do sleep 0.05; done");
    const std::string finish =
        "cd /root; touch stop; until test -e stopped; do sleep 0.05; done; test ! -e torn";
    std::array<runtime::SnapshotFiles, 3> snapshots;
    for (runtime::SnapshotFiles& snapshot : snapshots) snapshot = server.capture(guest);
    guest.run(finish);
    for (const runtime::SnapshotFiles& snapshot : snapshots) server.restore(snapshot).run(finish);
  });
}

TEST_F(Conformance, AGuestThatDidNothingIsToldFromOneThatWorked) {
  as_server([](Server& server) {
    const Guest guest = server.restore(server.template_files());
    guest.start("exec sleep 9999");
    const auto mark = [&] { return must(guest.agent->call(protocol::GetWorkMark{})); };
    protocol::WorkMark before;
    const auto is_still = [&] { return mark() == before && !guest.vm->has_written_unseen(); };
    ASSERT_TRUE(eventually([&] {
      before = mark();
      server.capture(guest);
      return is_still() && is_still();
    }));
    EXPECT_GT(guest.vm->last_freeze(), 0s);

    guest.run("rm /etc/issue");
    EXPECT_EQ(guest.vm->has_written_unseen(), is_gvisor());
    guest.start("while :; do :; done");
    before = mark();
    EXPECT_TRUE(eventually([&] { return mark() != before; }));
  });
}

TEST_F(Conformance, AFailedCaptureLosesNothing) {
  as_server([](Server& server) {
    const Guest guest = server.restore(server.template_files());
    guest.run("echo kept > /dev/shm/note");
    const runtime::SnapshotFiles missing{server.launcher().folders().pool / "missing"};
    EXPECT_FALSE(guest.vm->capture(missing, runtime::AfterCapture::stay_paused));
    guest.run("echo later >> /dev/shm/note");
    EXPECT_EQ(server.restore(server.capture(guest)).run("cat /dev/shm/note"), "kept\nlater\n");
  });
}

TEST_F(Conformance, ADamagedSnapshotIsRefusedWithTheReason) {
  as_server([](Server& server) {
    const runtime::SnapshotFiles good = server.template_files();
    const runtime::SnapshotFiles bad = server.new_snapshot_folder();
    must(server.runtime().copy_snapshot(good.folder, bad.folder));
    must(replace_file(is_gvisor() ? bad.folder / "state" : bad.devices(), "not the state of any device"));
    runtime::MachineSpec spec = server.prepare(good, Server::new_machine_id());
    EXPECT_THAT(server.runtime().restore(spec, bad),
                FailsWith(Code::internal, is_gvisor() ? "restoring" : "load"));
    if (is_gvisor()) return;

    spec.size.memory_mib *= 2;
    EXPECT_THAT(server.runtime().restore(spec, good), FailsWith(Code::corrupt, "bytes of memory"));
  });
}

TEST_F(Conformance, AGuestsConnectionsAreRefusedAtOnce) {
  as_server([](Server& server) {
    // The host's end of the tap, in the machine's own namespace.
    const std::string connect = concat("exec 3<>/dev/tcp/", protocol::kWorkloadLink.host_address, "/80");
    EXPECT_THAT(server.restore(server.template_files()).run(concat("! bash -c '", connect, "'")),
                HasSubstr("Connection refused"));
  });
}

TEST_F(Conformance, ACrashIsReportedWithItsCause) {
  if (is_gvisor()) GTEST_SKIP() << "a guest cannot make gVisor panic";
  as_server([](Server& server) {
    const Guest guest = server.restore(server.template_files());
    guest.start("sleep 0.2; echo c > /proc/sysrq-trigger");
    must(wait_for(guest.vm->exit_descriptor(), POLLIN, after(kPatience)));
    EXPECT_THAT(guest.vm->exit_cause(), HasSubstr("kernel panicked: sysrq triggered crash"));
    EXPECT_THAT(guest.vm->console(), HasSubstr("Call Trace"));
    EXPECT_THAT(guest.vm->pause(), FailsWith(Code::not_found, "panicked"));
    EXPECT_THAT(server.runtime().adopt(guest.spec), FailsWith(Code::not_found, "panicked"));
    EXPECT_THAT(server.launcher().dial_agent(guest.spec.id, after(kPatience)),
                FailsWith(Code::unavailable, "ended"));
  });
}

}  // namespace
}  // namespace space::conformance
