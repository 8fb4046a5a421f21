// A capture writes only the pages that it believes have changed. This checks that belief from outside.
#include "base/ids.h"
#include "harness.h"
#include "runtime/memory_image.h"

namespace space::conformance {
namespace {

// Where a restored VMM has its guest's first byte. A balloon splits the mapping, so any piece must do.
uint64_t guest_memory_address(pid_t vmm) {
  const std::string maps = proc_file(vmm, "maps");
  for (const std::string_view line : split(maps, '\n')) {
    if (!line.ends_with(launcher::jail_path(launcher::JailFile::memory))) continue;
    const uint64_t start = parse_integer<uint64_t>(split(line, '-').front(), 16).value();
    return start - parse_integer<uint64_t>(split(line, ' ').at(2), 16).value();
  }
  throw std::runtime_error("the VMM has not mapped its snapshot's memory");
}

// The offsets of those that differ. A page that a balloon gave back reads as zeros, and may be saved as it
// was.
std::vector<uint64_t> wrong_pages(const Fd& live, uint64_t address, const fs::path& saved) {
  const Fd file = must(open_file(saved, O_RDONLY));
  const std::string given_back(runtime_name() == "firecracker" ? runtime::kPageBytes : 0, '\0');
  std::string in_vm(kMiB, '\0');
  std::string in_file(kMiB, '\0');
  std::vector<uint64_t> wrong;
  for (uint64_t piece = 0; piece < kSize.memory_mib * kMiB; piece += kMiB) {
    EXPECT_EQ(must(read_at(live.get(), in_vm, address + piece)), kMiB);
    EXPECT_EQ(must(read_at(file.get(), in_file, piece)), kMiB);
    for (uint64_t at = 0; at < kMiB; at += runtime::kPageBytes) {
      const std::string_view page(&in_vm[at], runtime::kPageBytes);
      if (page != std::string_view(&in_file[at], runtime::kPageBytes) && page != given_back)
        wrong.push_back(piece + at);
    }
  }
  return wrong;
}

TEST_F(Conformance, ACaptureAfterOthersHoldsEveryByteOfThePausedGuest) {
  if (is_gvisor()) GTEST_SKIP() << "gVisor saves its own pages, and has no devices";
  const std::string id = Server::new_machine_id();
  as_server([&](Server& server) { server.restore(server.template_files(), id); });
  const uint64_t address = guest_memory_address(vmm_of(id));
  as_server([&](Server& server) {
    const Guest guest = server.greet(server.spec_of(id), must(server.runtime().adopt(server.spec_of(id))));
    // The disk, the network and the entropy device each write to memory behind the processor's back.
    const std::string work =
        concat("dd if=/dev/vda of=/dev/null bs=64k count=16 iflag=direct status=none; ",
               "head -c 1k /dev/hwrng > /dev/shm/noise #", to_hex(random_bytes(16 * kKiB)));
    guest.run(work);
    const runtime::SnapshotFiles first = server.capture(guest);
    guest.run(work);
    server.capture(guest);
    guest.run(work);
    const runtime::SnapshotFiles last = server.capture(guest, runtime::AfterCapture::stay_paused);
    const Fd live = must(server.launcher().open_address_space(id)).bytes;
    EXPECT_THAT(wrong_pages(live, address, last.memory()), ::testing::IsEmpty());
    EXPECT_THAT(wrong_pages(live, address, first.memory()), ::testing::Not(::testing::IsEmpty()));
  });
}

class FullRoom : public runtime::Room {
  Status before_write(uint64_t /*bytes*/) override { return fail(Code::no_capacity, "the pool is full"); }
};

// So much has changed that it is copied while the guest runs, and uses its devices.
TEST_F(Conformance, NoByteIsLostByCopyingAheadOrByItsFailure) {
  if (is_gvisor()) GTEST_SKIP() << "gVisor saves its own pages, and has no devices";
  const std::string id = Server::new_machine_id();
  as_server([&](Server& server) {
    server.restore(server.template_files(), id)
        .start("dd if=/dev/vda of=/dev/null bs=4k iflag=direct; head -c 1G /dev/hwrng > /dev/null");
  });
  const uint64_t address = guest_memory_address(vmm_of(id));
  const auto adopt_and_fill = [&](Server& server, runtime::Room& room, char letter) {
    runtime::MachineSpec spec = server.spec_of(id);
    spec.room = &room;
    Guest guest = server.greet(spec, must(server.runtime().adopt(spec)));
    guest.run(fill_memory(letter));
    return guest;
  };
  const auto expect_exact = [&](Server& server, const Guest& guest) {
    const runtime::SnapshotFiles last = server.capture(guest, runtime::AfterCapture::stay_paused);
    const Fd live = must(server.launcher().open_address_space(id)).bytes;
    EXPECT_THAT(wrong_pages(live, address, last.memory()), ::testing::IsEmpty());
    must(guest.vm->resume());
  };
  as_server([&](Server& server) {
    const Guest guest = adopt_and_fill(server, runtime::Room::unlimited(), 'a');
    server.capture(guest);
    expect_exact(server, guest);
  });
  as_server([&](Server& server) {
    FullRoom room;
    const Guest guest = adopt_and_fill(server, room, 'b');
    EXPECT_THAT(guest.vm->capture(server.new_snapshot_folder(), runtime::AfterCapture::run),
                testing::FailsWith(Code::no_capacity, "the pool is full"));
  });
  as_server([&](Server& server) {
    expect_exact(server, server.greet(server.spec_of(id), must(server.runtime().adopt(server.spec_of(id)))));
  });
}

}  // namespace
}  // namespace space::conformance
