#include "launcher/record.h"

#include "base/ids.h"
#include "launcher/data_folder.h"
#include "launcher/launcher.h"

namespace space::launcher {
namespace {

// No two processes of one host ever have the same.
Result<std::string> identity(pid_t pid, const ProcessFacts& facts) {
  return concat(pid, ' ', facts.started, ' ', TRY(read_file("/proc/sys/kernel/random/boot_id")));
}

}  // namespace

Result<Record> Record::of(const fs::path& machines, const std::string& machine_id) {
  if (!is_id(kMachineIdPrefix, machine_id))
    return fail(Code::invalid, "'", machine_id, "' is not a machine id");
  return Record(machines / machine_id);
}

Result<Fd> Record::lock(Deadline deadline) const {
  Fd held = TRY(open_file(folder_, O_RDONLY | O_DIRECTORY));
  TRY(context(lock_file(held.get(), deadline), "lock the machine"));
  std::error_code missing;
  if (fs::equivalent(folder_, concat("/proc/self/fd/", held.get()), missing)) return held;
  return fail(Code::not_found, "the machine has been destroyed");
}

Status Record::set_keeper(pid_t pid, const ProcessFacts& facts) const {
  return write_file(folder_ / "keeper", TRY(identity(pid, facts)), 0644);
}

Result<HostProcess> Record::keeper() const {
  const auto find = [&]() -> Result<HostProcess> {
    const std::string recorded = TRY(read_file(folder_ / "keeper"));
    HostProcess process =
        TRY(HostProcess::open(parse_integer<pid_t>(split(recorded, ' ').front()).value_or(0)));
    if (TRY(identity(process.pid(), process.facts())) != recorded) return fail(Code::not_found);
    return process;
  };
  Result<HostProcess> found = find();
  if (!found && found.error().code == Code::not_found) return fail(Code::not_found, "the VM has ended");
  return found;
}

}  // namespace space::launcher
