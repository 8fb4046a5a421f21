// A server on loopback for unit tests.
#pragma once

#include "base/json.h"
#include "base/testing.h"
#include "http/client.h"
#include "http/server.h"

namespace space::testing {

class TestServer final : public http::Handler {
 public:
  using Answer = std::function<Status(http::Exchange&)>;

  explicit TestServer(Answer answer, const http::ServerLimits& limits = {},
                      Listener listener = must(Listener::bind({.host = "127.0.0.1"})))
      : answer_(std::move(answer)),
        endpoint_(listener.endpoint()),
        server_(std::move(listener), *this, std::nullopt, limits) {}

  std::string url() const { return concat("http://", endpoint_.to_string()); }
  http::Client client() const { return must(http::Client::for_url(url())); }
  Socket connect() const { return must(Socket::connect(endpoint_, after(30s))); }

  void handle(http::Exchange& exchange) override {
    const Status status = answer_(exchange);
    if (!status && !exchange.replied()) std::ignore = exchange.reply(refuse(status.error()));
  }

  http::Response refuse(const Error& error) override {
    return {.status = error.code == Code::internal ? 500 : 400,
            .body = concat(enum_name(error.code), ": ", error.message)};
  }

 private:
  Answer answer_;
  Endpoint endpoint_;
  http::Server server_;
};

inline std::string read_to_end(Stream& stream) {
  std::string all;
  std::vector<char> buffer(4096);
  while (const size_t size = must(stream.read(buffer, after(30s)))) all.append(buffer.data(), size);
  return all;
}

}  // namespace space::testing
