#include "runtime/qemu/monitor.h"

#include <poll.h>

#include <array>

#include "base/ids.h"
#include "base/limits.h"
#include "base/packet.h"

namespace space::runtime::qemu {
namespace {

constexpr size_t kLineBytes = 64 * kKiB;

struct Complaint {
  std::string desc;
};
BOOST_DESCRIBE_STRUCT(Complaint, (), (desc))

struct GreetedVersion {
  int major = 0;
  int minor = 0;
  int micro = 0;
};
BOOST_DESCRIBE_STRUCT(GreetedVersion, (), (major, minor, micro))

}  // namespace

Result<Monitor> Monitor::open(Socket socket, Deadline deadline) {
  Monitor monitor;
  monitor.socket_ = std::move(socket);
  // What is sent before the greeting may be dropped.
  json::value greeting = json::object();
  while (!greeting.get_object().contains("QMP")) greeting = TRY(monitor.receive(deadline));
  json::error_code missing;
  if (const json::value* said = greeting.find_pointer("/QMP/version/qemu", missing)) {
    const auto version = TRY(from_json<GreetedVersion>(*said));
    monitor.version_ = {version.major, version.minor, version.micro};
  }
  TRY(monitor.execute("qmp_capabilities", {}, deadline));
  return monitor;
}

Result<json::value> Monitor::execute(std::string_view command, json::object arguments, Deadline deadline) {
  if (command == "cont") has_disk_error_ = false;
  const json::value id(new_id(""));
  const json::object request{{"execute", command}, {"arguments", std::move(arguments)}, {"id", id}};
  TRY(context(socket_.write(json::serialize(request), deadline), "QEMU's ", command));
  while (true) {
    json::object reply = TRY(context(receive(deadline), "QEMU's ", command));
    if (reply["id"] != id) continue;
    if (!reply.contains("error")) return std::move(reply["return"]);
    return fail(Code::internal, "QEMU refused ", command, ": ",
                printable(from_json<Complaint>(reply["error"]).value_or(Complaint()).desc));
  }
}

Status Monitor::give_descriptor(std::string_view name, int descriptor, Deadline deadline) {
  // It travels with a space, and QEMU keeps it for the next command.
  TRY(context(send_packet(socket_.descriptor(), " ", {descriptor}, deadline), "give QEMU a descriptor"));
  TRY(execute("getfd", {{"fdname", name}}, deadline));
  return {};
}

Status Monitor::wait_for_event(Deadline deadline) {
  while (!TRY(receive(deadline)).contains("event")) {
  }
  return {};
}

bool Monitor::may_have_disk_error() const {
  return has_disk_error_ || !unread_.empty() || wait_for(socket_.descriptor(), POLLIN, Steady::now());
}

Result<json::object> Monitor::receive(Deadline deadline) {
  if (Steady::now() > deadline) return fail(Code::timed_out, "timed out");
  while (!unread_.contains('\n')) {
    if (unread_.size() > kLineBytes) return fail(Code::internal, "QEMU sent too long a line");
    std::array<char, 4096> buffer;
    const size_t got = TRY(socket_.read(buffer, deadline));
    if (got == 0) return fail(Code::unavailable, "QEMU closed its monitor");
    unread_.append(buffer.data(), got);
  }
  const size_t end = unread_.find('\n');
  // The rest of a line that was meant for an earlier server is no message.
  json::object message = decode_json<json::object>(unread_.substr(0, end)).value_or(json::object());
  unread_.erase(0, end + 1);
  if (const json::value* event = message.if_contains("event"); event != nullptr && *event == "BLOCK_IO_ERROR")
    has_disk_error_ = true;
  return message;
}

}  // namespace space::runtime::qemu
