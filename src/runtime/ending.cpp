#include "runtime/ending.h"

#include <sys/wait.h>

#include <cstring>
#include <map>

#include "protocol/last_words.h"

namespace space::runtime {
namespace {

constexpr size_t kQuotedBytes = 300;
constexpr std::string_view kPanicWords = "Kernel panic - not syncing: ";
constexpr std::string_view kSignalWords = "terminating on signal";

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

// Whichever of the guest's ways to end its console names last. Empty if none.
std::string_view last_words(std::string_view console) {
  std::string_view last;
  for (const std::string_view words :
       {kPanicWords, protocol::kRebootWords, protocol::kPowerOffWords, protocol::kHaltWords}) {
    const size_t at = console.rfind(words);
    if (at == std::string_view::npos) continue;
    last = words;
    console.remove_prefix(at);
  }
  return last;
}

}  // namespace

EndKind kind_of_ending(const std::optional<launcher::VmmExit>& ending, std::string_view console) {
  const std::string_view words = last_words(console);
  if (words == kPanicWords) return EndKind::crash;
  if (!words.empty()) return words == protocol::kRebootWords ? EndKind::reboot : EndKind::power_off;
  // As after the SysRq key's reset, which says nothing.
  const bool ended_well = ending && ending->wait_status == 0 && !ending->out_of_memory;
  return ended_well && !console.contains(kSignalWords) ? EndKind::reboot : EndKind::crash;
}

std::string_view describe_on_purpose(EndKind kind) {
  return kind == EndKind::reboot ? "the guest rebooted" : "the guest powered off";
}

std::string describe_ending(launcher::Program program, const std::optional<launcher::VmmExit>& ending,
                            std::string_view console) {
  if (const EndKind kind = kind_of_ending(ending, console); kind != EndKind::crash)
    return std::string(describe_on_purpose(kind));
  if (const size_t at = console.rfind(kPanicWords); at != std::string_view::npos)
    return concat("the guest's kernel panicked: ", quote_line(console.substr(at + kPanicWords.size())));
  const bool firecracker = program == launcher::Program::firecracker;
  const bool gvisor = program == launcher::Program::gvisor;
  const std::string_view name = gvisor ? "gVisor" : firecracker ? "Firecracker" : "QEMU";
  if (!ending) return concat(name, " was killed from outside");
  if (ending->out_of_memory) return concat(name, " was killed because the host ran out of memory for it");
  const int status = ending->wait_status;
  if (WIFSIGNALED(status)) {
    const char* signal = ::sigabbrev_np(WTERMSIG(status));
    return concat(name, " was killed by signal ", WTERMSIG(status),
                  signal != nullptr ? concat(" (SIG", signal, ')') : "");
  }
  if (gvisor) {
    const size_t at =
        std::min({console.find("panic: "), console.find("fatal error: "), console.find("ing container: ")});
    return concat("gVisor ended: ", at == std::string_view::npos
                                        ? last_lines(console)
                                        : quote_line(console.substr(console.rfind('\n', at) + 1)));
  }
  if (const int code = WEXITSTATUS(status); code != 0) {
    return concat(name, " failed with status ", code, firecracker ? firecracker_reason(code) : "", ": ",
                  last_lines(console));
  }
  return concat(name, " was stopped from outside, ", quote_line(console.substr(console.rfind(kSignalWords))));
}

}  // namespace space::runtime
