// A whole inspected connection, HTTP/1.1 or HTTP/2, over socket pairs. The input is what the guest sends,
// then a byte 0xff, then what the server answers. One that starts with a NUL is DNS over TCP.
#include <csignal>

#include "gateway/jailed/gateway.h"

using namespace space;
using namespace space::gateway;

namespace {

// Stands in for the broker. Each dial gets a peer that has said its piece and reads nothing.
void serve_gateway(Socket socket, std::string_view answer) {
  BrokerLink link(std::move(socket), BrokerLink::End::server);
  const Destination narrow{
      .cidr = "0.0.0.0/0", .methods = Names{"GET", "POST"}, .websocket = true, .max_upload_bytes = 64};
  const Policy policy{.egress = {.default_action = Action::deny, .allow = {narrow}}};
  std::ignore = link.send({.verb = Verb::rules, .body = to_json(RuleSet{.policy = policy})});
  std::vector<Socket> peers;
  while (const Result<Message> call = link.receive()) {
    if (call->verb == Verb::record || call->verb == Verb::rules_applied) continue;
    Message reply{.number = call->number, .body = "192.0.2.1"};
    if (call->verb == Verb::dial) {
      auto [near, far] = Socket::pair().value();
      std::ignore = far.write(answer, kNever);
      far.close_write();
      peers.push_back(std::move(far));
      reply.descriptors.push_back(near.release());
    }
    std::ignore = link.send(reply);
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  // Small enough that no socket's buffer fills.
  const std::string_view bytes(reinterpret_cast<const char*>(data), std::min<size_t>(size, 1024));
  const size_t cut = std::min(bytes.find('\xff'), bytes.size());
  auto [server, link] = Socket::pair().value();
  const std::jthread broker(serve_gateway, std::move(server), bytes.substr(std::min(cut + 1, bytes.size())));
  Context context(std::move(link), [] {});
  auto [guest, accepted] = Socket::pair().value();
  std::ignore = guest.write(bytes.substr(0, cut), kNever);
  guest.close_write();
  serve_connection(context, std::move(accepted), IpAddress::parse("192.0.2.1").value(),
                   bytes.starts_with('\0') ? 53 : 80);
  return 0;
}
