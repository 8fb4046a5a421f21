#include "runtime/firecracker/api.h"

#include <poll.h>

#include "base/limits.h"
#include "http/client.h"
#include "runtime/jailed_vm.h"

namespace space::runtime::firecracker {
namespace {

constexpr size_t kReplyBytes = 64 * kKiB;

// Client::call is patient anew with each piece of a body, which a hostile VMM could send for weeks.
Result<http::Response> call_by(Deadline deadline, Socket& socket, const http::Outgoing& call) {
  http::Client client(socket);
  http::Response response = TRY(client.open(call));
  std::array<char, 4096> buffer;
  while (const size_t size = TRY(client.read_some(buffer, deadline))) {
    response.body.append(buffer.data(), size);
    if (response.body.size() > kReplyBytes) return fail(Code::internal, "its reply is too long");
  }
  return response;
}

}  // namespace

Result<Socket> Api::take_connection(Deadline deadline) {
  if (const std::scoped_lock lock(mutex_); idle_) return *std::exchange(idle_, std::nullopt);
  while (true) {
    Result<Socket> socket = connect_at(scratch_folder_, std::string(kSocketName));
    if (socket || socket.error().code != Code::not_found) return socket;
    // Firecracker cannot inherit its socket, and gives no sign once it has made it.
    if (wait_for(exit_, POLLIN, after(1ms))) return socket;
    if (Steady::now() > deadline) return fail(Code::timed_out, "Firecracker did not open its API in time");
  }
}

Result<json::value> Api::send(const Request& request, Duration patience) {
  const Deadline deadline = after(patience);
  Socket socket = TRY(take_connection(deadline));
  http::Outgoing call{.method = request.method, .target = request.path, .patience = patience};
  if (request.body) {
    call.headers.set("Content-Type", "application/json");
    call.body = json::serialize(*request.body);
  }
  const std::string what = concat(request.method, ' ', request.path);
  const http::Response response = TRY(context(call_by(deadline, socket, call), "Firecracker's ", what));
  json::value reply = parse_json(response.body).value_or(json::value());
  if (response.status / 100 != 2) {
    return fail(Code::internal, "Firecracker refused ", what, ": ",
                printable(text_at(reply, "/fault_message")));
  }
  const std::scoped_lock lock(mutex_);
  idle_ = std::move(socket);
  return reply;
}

}  // namespace space::runtime::firecracker
