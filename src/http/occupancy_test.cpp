// One client cannot take a listener from the others, though here all have the same address.
#include <netinet/in.h>

#include <future>
#include <semaphore>

#include "http/testing.h"

namespace space::http {
namespace {

using ::testing::HasSubstr;
using testing::must;
using testing::read_to_end;
using ::testing::StartsWith;
using testing::TestServer;

// The header Key names the caller, and Visit an anonymous one. "/stream" lasts until its client leaves.
Status serve_callers(Exchange& exchange) {
  const RequestHead& request = exchange.request();
  if (const auto key = request.headers.get("Key")) TRY(exchange.count_for({.name = std::string(*key)}));
  if (const auto site = request.headers.get("Visit"))
    TRY(exchange.count_for({.name = std::string(*site), .is_anonymous = true}));
  if (request.path != "/stream")
    return exchange.reply({.body = concat(TRY(exchange.read_body(kMiB)).size())});
  Stream& stream = exchange.hijack();
  std::array<char, 1> byte{'+'};
  do {
    TRY(stream.write({byte.data(), 1}, kNever));
  } while (TRY(stream.read(byte, kNever)) == 1);
  return {};
}

char next_byte(Socket& socket) {
  std::array<char, 1> byte{};
  must(socket.read(byte, after(60s)));
  return byte[0];
}

Socket send(const TestServer& server, std::string_view bytes) {
  Socket socket = server.connect();
  must(socket.write(bytes, after(60s)));
  return socket;
}

// As many as the server lets it have.
std::vector<Socket> open_streams(const TestServer& server, std::string_view header, size_t most = SIZE_MAX) {
  std::vector<Socket> streams;
  while (streams.size() < most) {
    Socket socket = send(server, concat("GET /stream HTTP/1.1\r\n", header, "\r\n\r\n"));
    if (next_byte(socket) != '+') break;
    streams.push_back(std::move(socket));
  }
  return streams;
}

bool all_answer(std::vector<Socket>& streams) {
  return std::ranges::all_of(
      streams, [](Socket& stream) { return stream.write("?", kNever) && next_byte(stream) == '?'; });
}

std::string put(const TestServer& server, const std::string& key, size_t bytes = 0) {
  return must(server.client().call({.method = "PUT",
                                    .target = "/",
                                    .headers = {{"Key", key}},
                                    .body = std::string(bytes, 'x')}))
      .body;
}

TEST(Shares, LeaveSomeForANewcomer) {
  Shares shares(64);
  EXPECT_FALSE(shares.take("a", 49));
  Shares::Part first = shares.take("a", 48);
  EXPECT_TRUE(first);
  EXPECT_FALSE(shares.take("a", 1));
  const Shares::Part second = shares.take("b", 12);
  EXPECT_TRUE(second && shares.take("c", 3));

  auto waiting = std::async(std::launch::async, [&] { return shares.take("b", 20, after(60s)) != nullptr; });
  first.reset();
  EXPECT_TRUE(waiting.get());
}

TEST(Occupancy, ConnectionsThatProveNothingMakeWayAndStreamsStay) {
  for (const std::string_view opening :
       {"", "GET / HTTP/1.1\r\n\r\n", "GET / HTTP/1.1\r\nA", "GET /stream HTTP/1.1\r\n\r\n",
        "PUT / HTTP/1.1\r\nContent-Length: 9\r\n\r\nx"}) {
    const TestServer server(serve_callers, {.connections = 32});
    std::vector<Socket> streams = open_streams(server, "Key: a", 10);
    std::vector<Socket> flood;
    while (flood.size() < 100) {
      flood.push_back(server.connect());
      std::ignore = flood.back().write(opening, kNever);
    }
    EXPECT_EQ(put(server, "b"), "0") << opening;
    EXPECT_TRUE(streams.size() == 10 && all_answer(streams)) << opening;
    EXPECT_TRUE(flood.front().peer_closed()) << opening;
  }
}

TEST(Occupancy, AKeysIdleConnectionOutlastsAFlood) {
  const TestServer server(serve_callers, {.connections = 32});
  Socket socket = server.connect();
  Client client(socket);
  must(client.call({.target = "/", .headers = {{"Key", "a"}}}));
  std::vector<Socket> flood;
  while (flood.size() < 100) flood.push_back(server.connect());
  EXPECT_EQ(put(server, "b"), "0");
  EXPECT_EQ(must(client.call({.target = "/"})).status, 200);
}

TEST(Occupancy, NoCallerGetsEveryRequest) {
  const TestServer server(serve_callers, {.connections = 64});
  std::vector<Socket> greedy = open_streams(server, "Key: a");
  EXPECT_EQ(greedy.size(), 42);
  EXPECT_THAT(put(server, "a"), StartsWith("rate_limited"));
  EXPECT_EQ(put(server, "b"), "0");
  EXPECT_TRUE(all_answer(greedy));
}

TEST(Occupancy, AnonymousCallersShareHalfAndTheMostVisitedMakesWay) {
  const TestServer server(serve_callers, {.connections = 64});
  std::vector<Socket> quiet = open_streams(server, "Visit: quiet", 2);
  std::vector<Socket> busy = open_streams(server, "Visit: busy", 30);
  ASSERT_TRUE(quiet.size() == 2 && busy.size() == 30 && all_answer(busy));

  std::vector<Socket> late = open_streams(server, "Visit: late", 3);
  EXPECT_TRUE(late.size() == 3 && all_answer(late) && all_answer(quiet));
  for (Socket& oldest : std::span(busy).first(3)) EXPECT_EQ(read_to_end(oldest), "");
  busy.erase(busy.begin(), busy.begin() + 3);
  EXPECT_TRUE(all_answer(busy));
  EXPECT_EQ(open_streams(server, "Key: a", 12).size(), 12);
}

TEST(Occupancy, AnAnonymousFloodDisplacesOnlyItsOwnAddress) {
  // With keys' streams open, the anonymous have less than half.
  for (const size_t keyed : {0, 24}) {
    Listener listener = must(Listener::bind({.host = "127.0.0.1"}));
    const Endpoint endpoint = listener.endpoint();
    const TestServer server(serve_callers, {.connections = 64}, std::move(listener));
    std::vector<Socket> kept = open_streams(server, "Key: a", keyed);
    const auto visit_from_elsewhere = [&] {
      Fd unconnected(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
      const sockaddr_in from{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK + 1)}};
      must(check(::bind(unconnected.get(), reinterpret_cast<const sockaddr*>(&from), sizeof from), "bind"));
      Socket& socket = kept.emplace_back(must(Socket::connect(std::move(unconnected), endpoint, after(60s))));
      must(socket.write("GET /stream HTTP/1.1\r\nVisit: 0\r\n\r\n", kNever));
      return next_byte(socket);
    };
    EXPECT_EQ(visit_from_elsewhere(), '+');
    std::vector<std::vector<Socket>> flood;
    while (flood.size() < 10) flood.push_back(open_streams(server, concat("Visit: ", flood.size()), 10));
    EXPECT_EQ(visit_from_elsewhere(), '+');
    EXPECT_TRUE(all_answer(kept));
  }
}

TEST(Occupancy, ADisplacedRequestLetsGoOfItsUpstream) {
  auto [upstream, guest] = must(Socket::pair());
  std::promise<void> ended;
  const TestServer server(
      [&](Exchange& exchange) -> Status {
        if (exchange.request().path != "/proxied") return serve_callers(exchange);
        TRY(exchange.count_for({.name = "site", .is_anonymous = true}));
        Status passed = proxy(exchange, upstream, "/", exchange.request().headers);
        ended.set_value();
        return passed;
      },
      {.connections = 16});
  Socket first = send(server, "GET /proxied HTTP/1.1\r\nConnection: upgrade\r\nUpgrade: x\r\n\r\n");
  must(guest.write("HTTP/1.1 101 Switching Protocols\r\n\r\n", kNever));
  EXPECT_EQ(next_byte(first), 'H');
  // The guest reads nothing, so the relay ends up waiting to write to it.
  while (first.write(std::string(kMiB, 'x'), after(100ms))) {
  }
  const std::vector<Socket> later = open_streams(server, "Visit: site", 8);
  EXPECT_EQ(ended.get_future().wait_for(30s), std::future_status::ready);
  guest.abort();
}

TEST(Occupancy, LargeBodiesWaitForTheirCallersShareOfMemory) {
  std::counting_semaphore<> read(0);
  std::counting_semaphore<> may_end(0);
  const auto hold = [&](Exchange& exchange) -> Status {
    if (exchange.request().path != "/hold") return serve_callers(exchange);
    TRY(exchange.count_for({.name = "a"}));
    TRY(exchange.read_body(kMiB));
    read.release();
    may_end.acquire();
    return exchange.reply({});
  };
  const auto fill_share = [&](const TestServer& server) {
    Socket holder = send(server, concat("PUT /hold HTTP/1.1\r\nContent-Length: ", 768 * kKiB, "\r\n\r\n",
                                        std::string(768 * kKiB, 'x')));
    read.acquire();
    return holder;
  };
  {
    const TestServer impatient(hold, {.body_bytes = kMiB, .memory_wait_time = 0s});
    const Socket holder = fill_share(impatient);
    EXPECT_THAT(put(impatient, "a", 100'000), StartsWith("rate_limited"));
    EXPECT_EQ(put(impatient, "a", 1000), "1000");
    EXPECT_EQ(put(impatient, "b", 100'000), "100000");
    EXPECT_THAT(put(impatient, "b", kMiB), StartsWith("too_large"));
    may_end.release();
  }
  const TestServer patient(hold, {.body_bytes = kMiB});
  const Socket holder = fill_share(patient);
  auto waiting = std::async(std::launch::async, [&] { return put(patient, "a", 100'000); });
  may_end.release();
  EXPECT_EQ(waiting.get(), "100000");
}

// Until the server gives up, or else to the body's end.
std::string drip(const TestServer& server, std::string_view target) {
  Socket socket = send(server, concat("PUT ", target, " HTTP/1.1\r\nContent-Length: 100\r\n\r\n"));
  for (int sent = 0; sent < 100 && !socket.peer_closed(); ++sent) {
    std::this_thread::sleep_for(10ms);
    must(socket.write("x", kNever));
  }
  must(socket.write("GET /next HTTP/1.1\r\n\r\n", kNever));
  socket.close_write();
  return read_to_end(socket);
}

TEST(BodyPace, ADrippedBodyEndsUnlessItIsAConversation) {
  const TestServer server(
      [](Exchange& exchange) -> Status {
        const std::string& path = exchange.request().path;
        if (path == "/unread" || path == "/next") return exchange.reply({.body = path});
        if (path == "/anonymous") TRY(exchange.count_for({.name = "site", .is_anonymous = true}));
        if (path != "/") exchange.set_body_patience(60s);
        return serve_callers(exchange);
      },
      {.body_lag_time = 200ms});
  EXPECT_THAT(drip(server, "/"), HasSubstr("invalid: the body came too slowly"));
  EXPECT_THAT(drip(server, "/anonymous"), HasSubstr("invalid: the body came too slowly"));
  EXPECT_THAT(drip(server, "/unread"), ::testing::EndsWith("/unread"));
  EXPECT_THAT(drip(server, "/conversation"), ::testing::EndsWith("/next"));
}

TEST(BodyPace, ABodyThatIsCutShortIsTheClientsFault) {
  const TestServer server(serve_callers);
  for (const std::string_view rest :
       {"Content-Length: 9\r\n\r\nx", "Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n"}) {
    Socket socket = send(server, concat("PUT / HTTP/1.1\r\n", rest));
    socket.close_write();
    EXPECT_THAT(read_to_end(socket), HasSubstr("invalid: the body was cut short"));
  }
}

}  // namespace
}  // namespace space::http
