// The parts that need no VM. tests/conformance runs the rest.
#include "runtime/runtime.h"

#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "base/limits.h"
#include "base/testing.h"
#include "base/undo.h"
#include "runtime/ending.h"
#include "runtime/firecracker/driver.h"
#include "runtime/micro_vm.h"
#include "runtime/page_map.h"
#include "runtime/qemu/driver.h"
#include "runtime/qemu/monitor.h"

namespace space::runtime {
namespace {

using launcher::Program;
using launcher::VmmExit;
using ::testing::ElementsAre;
using testing::FailsWith;
using ::testing::HasSubstr;
using testing::must;

class Programs : public ::testing::Test {
 protected:
  fs::path saying(std::string_view words) {
    fs::path path = folder_.path() / "program";
    must(write_file(path, concat("#!/bin/sh\necho '", words, "'\n"), 0700));
    return path;
  }

 private:
  testing::TempFolder folder_;
};

TEST_F(Programs, QemuMustMapReadOnlyMemory) {
  EXPECT_EQ(
      must(qemu::check_program(saying("QEMU emulator version 10.0.2 (Debian 1:10.0.2+ds-2)"))).to_string(),
      "10.0.2");
  EXPECT_TRUE(qemu::check_program(saying("QEMU emulator version 8.2.0")));
  EXPECT_THAT(qemu::check_program(saying("QEMU emulator version 7.2.22")),
              FailsWith(Code::failed_precondition, "backports"));
  EXPECT_THAT(qemu::check_program(saying("hello")), FailsWith(Code::failed_precondition, "no version"));
  EXPECT_THAT(check_runtime("emulated", {}), FailsWith(Code::failed_precondition, "qemu-system-x86"));
  EXPECT_THAT(check_runtime("docker", {}),
              FailsWith(Code::invalid, "firecracker, qemu-kvm, gvisor, emulated"));
}

TEST_F(Programs, FirecrackerMustBeOfTheSupportedSeries) {
  for (const char* words : {"Firecracker v1.16.1", "Firecracker v1.16.4-dirty"}) {
    EXPECT_TRUE(firecracker::check_program(saying(words))) << words;
  }
  for (const char* words : {"Firecracker v1.16.0", "Firecracker v1.17.0", "Firecracker v2.16.1"}) {
    EXPECT_THAT(firecracker::check_program(saying(words)),
                FailsWith(Code::failed_precondition, "use 1.16.1"));
  }
}

TEST(Host, ReadsAWholeKeyOfCpuinfo) {
  EXPECT_EQ(cpu_field("model name\t: Fast\nmodel\t\t: 17\n\nmodel\t\t: 18\n", "model"), "17");
}

TEST(Ending, NamesEachCause) {
  const auto cause = [](VmmExit ending, std::string_view console) {
    return describe_ending(Program::firecracker, ending, console);
  };
  EXPECT_EQ(cause({}, ""), "the guest rebooted");
  EXPECT_THAT(cause({}, "qemu: terminating on signal 15"), HasSubstr("stopped from outside"));
  EXPECT_EQ(cause({}, "[1.0] Kernel panic - not syncing: No init\r\nmore"),
            "the guest's kernel panicked: No init");
  EXPECT_THAT(cause({}, "Kernel panic - not syncing: \x1b[2J"), ::testing::Not(HasSubstr("\x1b")));
  EXPECT_THAT(cause({.wait_status = SIGSEGV}, ""), HasSubstr("SIGSEGV"));
  EXPECT_THAT(cause({.wait_status = SIGKILL, .out_of_memory = true}, ""), HasSubstr("out of memory"));
  EXPECT_THAT(cause({.wait_status = W_EXITCODE(148, 0)}, "bad syscall (9)\n"),
              HasSubstr("forbids): bad syscall (9)"));
  EXPECT_LT(cause({.wait_status = W_EXITCODE(1, 0)}, std::string(kMiB, 'x')).size(), kKiB);
  EXPECT_EQ(describe_ending(Program::qemu, std::nullopt, ""), "QEMU was killed from outside");
}

TEST(Ending, TheGuestsLastWordsDecideItsKind) {
  EXPECT_EQ(kind_of_ending(VmmExit{.wait_status = SIGSEGV}, "[2.0] reboot: Restarting system\n"),
            EndKind::reboot);
  for (const char* words : {"Power down", "System halted", "Power off not available: System halted instead"})
    EXPECT_EQ(kind_of_ending(VmmExit{}, concat("[2.0] reboot: ", words)), EndKind::power_off) << words;
  EXPECT_EQ(kind_of_ending(VmmExit{}, "reboot: Restarting system\nKernel panic - not syncing: x"),
            EndKind::crash);
  EXPECT_EQ(kind_of_ending(VmmExit{}, "Kernel panic - not syncing: x\nreboot: Power down"),
            EndKind::power_off);
  EXPECT_EQ(kind_of_ending(VmmExit{.wait_status = SIGKILL}, ""), EndKind::crash);
  EXPECT_EQ(kind_of_ending(std::nullopt, ""), EndKind::crash);
}

TEST(Pages, OnlyWrittenPagesOfAPrivateMappingAreFound) {
  const testing::TempFolder folder;
  constexpr uint64_t kBytes = 8 * kPageBytes;
  must(write_file(folder.path() / "memory", std::string(kBytes, 'x')));
  const Fd file = must(open_file(folder.path() / "memory", O_RDONLY));
  auto* memory =
      static_cast<char*>(::mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, file.get(), 0));
  const Undo unmap([&] { ::munmap(memory, kBytes); });
  EXPECT_EQ(memory[0], 'x');
  for (const uint64_t page : {2, 3, 7}) memory[page * kPageBytes] = 'y';

  const Fd pagemap = must(open_file("/proc/self/pagemap", O_RDONLY));
  const auto pages = [&](Range part, PageUse use) {
    return must(used_pages(pagemap.get(), reinterpret_cast<uintptr_t>(memory), part, use));
  };
  EXPECT_THAT(pages({0, kBytes}, PageUse::written),
              ElementsAre(Range{2 * kPageBytes, 2 * kPageBytes}, Range{7 * kPageBytes, kPageBytes}));
  EXPECT_THAT(pages({3 * kPageBytes, 2 * kPageBytes}, PageUse::written),
              ElementsAre(Range{3 * kPageBytes, kPageBytes}));
  EXPECT_THAT(pages({0, kPageBytes}, PageUse::read_or_written), ElementsAre(Range{0, kPageBytes}));
}

TEST(Pages, DataBeyondTheMemorysSizeIsIgnored) {
  const Fd file(::memfd_create("changes", MFD_CLOEXEC));
  for (const uint64_t page : {1, 3, 4, 9}) must(write_at(file.get(), "x", page * kPageBytes));
  EXPECT_THAT(must(data_ranges(file.get(), 4 * kPageBytes)),
              ElementsAre(Range{kPageBytes, kPageBytes}, Range{3 * kPageBytes, kPageBytes}));
}

TEST(VmmSocket, ALinkIsNotFollowed) {
  const testing::TempFolder folder;
  const Fd listening = must(listen_at(folder.path() / "real"));
  fs::create_symlink("real", folder.path() / "link");
  const Fd handle = must(open_file(folder.path(), O_PATH));
  EXPECT_TRUE(connect_at(handle.get(), "real"));
  EXPECT_THAT(connect_at(handle.get(), "link"), FailsWith(Code::internal, "not a socket"));
  EXPECT_THAT(connect_at(handle.get(), "absent"), FailsWith(Code::not_found, ""));
}

TEST(Monitor, PassesOverWhatWasMeantForOthersAndBoundsALine) {
  auto [ours, theirs] = must(Socket::pair());
  const std::jthread peer([qemu = std::move(theirs)]() mutable {
    const auto answer = [&](std::string_view members) {
      std::string request(kKiB, '\0');
      request.resize(must(qemu.read(request, kNever)));
      const std::string id = json::serialize(must(parse_json(request)).at("id"));
      must(qemu.write(concat(R"({"return": 1, "id": "old"})", "\r\n{", members, R"(, "id": )", id, "}\r\n"),
                      kNever));
    };
    must(qemu.write("\"half\"}\r\n{\"QMP\": {}}\r\n", kNever));
    answer(R"("return": {})");
    answer(R"("return": 2)");
    answer(R"("error": {"desc": "no way"})");
    std::ignore = qemu.write(std::string(kMiB, 'x'), kNever);
  });
  auto monitor = must(qemu::Monitor::open(std::move(ours), kNever));
  EXPECT_EQ(must(monitor.execute("a", {}, kNever)), 2);
  EXPECT_THAT(monitor.execute("b", {}, kNever), FailsWith(Code::internal, "refused b: no way"));
  EXPECT_THAT(monitor.execute("c", {}, kNever), FailsWith(Code::internal, "too long"));
}

}  // namespace
}  // namespace space::runtime
