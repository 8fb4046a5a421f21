#include "templates/image/registry_proxy.h"

namespace space::templates {

Result<std::unique_ptr<RegistryProxy>> RegistryProxy::start(const Registries& registries) {
  gateway::Rules rules = TRY(gateway::Rules::compile({}));
  Listener listener = TRY(Listener::bind({.host = "127.0.0.1"}));
  std::unique_ptr<RegistryProxy> proxy(new RegistryProxy(registries, std::move(rules), std::move(listener)));
  TRY(proxy->tasks_.spawn([self = proxy.get()] {
    while (Result<Socket> client = self->listener_.accept())
      (void)self->tasks_.spawn([self, socket = std::move(*client)]() mutable { self->serve(socket); });
  }));
  return proxy;
}

RegistryProxy::~RegistryProxy() {
  listener_.stop();
  stopping_.request_stop();
  tasks_.wait();
}

std::string RegistryProxy::last_refusal() const {
  const std::scoped_lock lock(mutex_);
  return last_refusal_;
}

Result<Socket> RegistryProxy::dial_for(Socket& client) const {
  // The client sends nothing more until it is answered.
  std::string head;
  const Deadline deadline = after(limits::kHeaderTime);
  for (std::array<char, kKiB> piece; !head.contains("\r\n\r\n");) {
    const size_t size = TRY(client.read(piece, deadline));
    if (size == 0 || head.size() > limits::kHeaderBytes) return fail(Code::invalid, "the request is broken");
    head.append(piece.data(), size);
  }
  const std::vector<std::string_view> words = split(head, ' ');
  if (words.size() < 2 || words[0] != "CONNECT")
    return fail(Code::forbidden, "only the registries in insecure_registries may use plain HTTP");
  const Endpoint to = TRY(Endpoint::parse(words[1]));
  if (registries_.is_named(to)) return Socket::connect(to, deadline);
  const gateway::Host host = TRY(gateway::parse_host(to.host));
  return TRY(registries_.dialer().dial(rules_, {.host = host, .port = to.port})).upstream;
}

void RegistryProxy::serve(Socket& client) {
  const std::stop_callback cut_client(stopping_.get_token(), [&] { client.abort(); });
  Result<Socket> upstream = dial_for(client);
  if (!upstream) {
    const std::scoped_lock lock(mutex_);
    last_refusal_ = upstream.error().message;
  }
  const std::string_view status = upstream ? "200 OK" : "502 Bad Gateway";
  if (!client.write(concat("HTTP/1.1 ", status, "\r\n\r\n"), after(limits::kHeaderTime)) || !upstream) return;
  const std::stop_callback cut_upstream(stopping_.get_token(), [&] { upstream->abort(); });
  relay(client, *upstream);
}

}  // namespace space::templates
