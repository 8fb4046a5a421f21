#include "vmm/ending.h"

#include <sys/wait.h>

#include <cstring>
#include <map>

namespace space::vmm {
namespace {

constexpr size_t kQuotedBytes = 300;

std::string quote_line(std::string_view from) {
  return printable(trim(from.substr(0, std::min(from.find('\n'), kQuotedBytes))));
}

std::string last_lines(std::string_view console) {
  console = trim(console);
  return printable(console.substr(console.size() - std::min(console.size(), kQuotedBytes)));
}

// Firecracker catches fatal signals, and exits with a code for each.
std::string_view firecracker_reason(int code) {
  static const std::map<int, std::string_view> reasons = {
      {148, " (a system call that its filter forbids)"},
      {149, " (a bus error)"},
      {150, " (a segmentation fault)"},
      {151, " (a file grew past its limit)"},
      {152, " (a bad configuration)"},
      {153, " (bad arguments)"},
      {157, " (an illegal instruction)"},
  };
  const auto found = reasons.find(code);
  return found == reasons.end() ? "" : found->second;
}

}  // namespace

std::string describe_ending(launcher::Program program, const std::optional<launcher::Ending>& ending,
                            std::string_view console) {
  const bool firecracker = program == launcher::Program::firecracker;
  const std::string_view name = firecracker ? "Firecracker" : "QEMU";
  if (!ending) return concat(name, " was killed from outside");
  if (ending->out_of_memory) return concat(name, " was killed because the host ran out of memory for it");
  const int status = ending->wait_status;
  if (WIFSIGNALED(status)) {
    const char* signal = ::sigabbrev_np(WTERMSIG(status));
    return concat(name, " was killed by signal ", WTERMSIG(status),
                  signal != nullptr ? concat(" (SIG", signal, ')') : "");
  }
  if (const int code = WEXITSTATUS(status); code != 0) {
    return concat(name, " failed with status ", code, firecracker ? firecracker_reason(code) : "", ": ",
                  last_lines(console));
  }
  constexpr std::string_view kPanic = "Kernel panic - not syncing: ";
  if (const size_t at = console.rfind(kPanic); at != std::string_view::npos) {
    return concat("the guest's kernel panicked: ", quote_line(console.substr(at + kPanic.size())));
  }
  if (const size_t at = console.rfind("terminating on signal"); at != std::string_view::npos) {
    return concat(name, " was stopped from outside, ", quote_line(console.substr(at)));
  }
  return "the guest shut down or rebooted";
}

}  // namespace space::vmm
