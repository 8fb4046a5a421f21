#include "protocol/multiplexer.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <future>
#include <random>

#include "base/packet.h"
#include "base/tasks.h"
#include "base/testing.h"

namespace space::protocol {
namespace {

using testing::must;

constexpr Duration kLinkPatience = 60s;

std::string read_to_end(Socket& socket) {
  std::string all;
  std::array<char, 10000> piece;
  while (const size_t got = must(socket.read(piece, after(kLinkPatience)))) all.append(piece.data(), got);
  return all;
}

// The host's end, with the guest's end of the link left to the test.
class MultiplexerTest : public ::testing::Test {
 protected:
  MultiplexerTest() {
    std::tie(hosts_link_, guests_link) = must(packet_socket_pair());
    listener_ = must(own(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), "make a socket"));
    (folder_.path() / "s").native().copy(address_.sun_path, sizeof address_.sun_path - 1);
    must(check(::bind(listener_.get(), reinterpret_cast<sockaddr*>(&address_), sizeof address_), "bind"));
    must(check(::listen(listener_.get(), SOMAXCONN), "listen"));
    must(tasks.spawn([this] { EXPECT_FALSE(Multiplexer::run_host(hosts_link_.get(), listener_.get(), 7)); }));
  }
  ~MultiplexerTest() override {
    ::shutdown(guests_link.get(), SHUT_RDWR);
    tasks.wait();
  }

  void start_guest(std::function<void(Socket&)> serve) {
    const auto on_thread = [this, serve = std::move(serve)](Socket socket) {
      must(tasks.spawn([serve, own = std::move(socket)]() mutable { serve(own); }));
    };
    must(tasks.spawn([this, on_thread] {
      EXPECT_FALSE(Multiplexer::run_guest(guests_link.get(), {.serve = on_thread}));
    }));
  }

  Socket dial() {
    Fd socket = must(own(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0), "make a socket"));
    must(check(::connect(socket.get(), reinterpret_cast<sockaddr*>(&address_), sizeof address_), "connect"));
    return Socket(std::move(socket));
  }

  Fd guests_link;
  Tasks tasks;

 private:
  testing::TempFolder folder_;
  sockaddr_un address_{.sun_family = AF_UNIX};
  Fd hosts_link_;
  Fd listener_;
};

TEST_F(MultiplexerTest, EachStreamKeepsItsBytesWhileAnotherIsStuck) {
  // It answers only after the end, and then hangs up at once.
  start_guest([](Socket& socket) { std::ignore = socket.write(read_to_end(socket), after(kLinkPatience)); });
  Socket stuck = dial();
  must(stuck.write(std::string(4 * kStreamWindowBytes, 's'), after(kLinkPatience)));
  stuck.close_write();
  in_parallel(24, 6, [&](size_t seed) {
    std::mt19937 chance(seed);
    std::string sent(seed % 3 == 0 ? chance() % (3 * kStreamWindowBytes) : chance() % 100, '\0');
    std::ranges::generate(sent, [&] { return static_cast<char>(chance()); });
    Socket socket = dial();
    must(socket.write(sent, after(kLinkPatience)));
    socket.close_write();
    EXPECT_TRUE(read_to_end(socket) == sent) << seed;
  });
  EXPECT_EQ(read_to_end(stuck).size(), 4 * kStreamWindowBytes);
}

TEST_F(MultiplexerTest, AWriterLearnsThatItsReaderHasGone) {
  std::promise<Code> ended;
  start_guest([&](Socket& socket) {
    Status written;
    while (written) written = socket.write(std::string(kLinkPacketBytes, 'x'), after(kLinkPatience));
    ended.set_value(written.error().code);
  });
  std::array<char, 1> first{};
  must(dial().read(first, after(kLinkPatience)));
  EXPECT_NE(ended.get_future().get(), Code::timed_out);
}

TEST_F(MultiplexerTest, AGuestThatOnlyWritesLearnsThatAStuckCallerHasGone) {
  std::promise<Code> ended;
  start_guest([&](Socket& socket) {
    Status written;
    while (written) written = socket.write(std::string(kLinkPacketBytes, 'x'), after(kLinkPatience));
    ended.set_value(written.error().code);
  });
  EXPECT_FALSE(dial().write(std::string(8 * kStreamWindowBytes, 'x'), after(300ms)));
  EXPECT_NE(ended.get_future().get(), Code::timed_out);
}

TEST_F(MultiplexerTest, AGuestThatPassesItsWindowLosesTheStream) {
  Socket caller = dial();
  must(receive_packet(guests_link.get(), after(kLinkPatience)));
  std::string packet = must(receive_packet(guests_link.get(), after(kLinkPatience))).text;
  ASSERT_EQ(packet[0], static_cast<char>(LinkPacket::open));
  packet[0] = static_cast<char>(LinkPacket::data);
  packet.append(8192, 'x');
  const size_t count = 8 * kStreamWindowBytes / 8192;
  for (size_t i = 0; i < count; ++i) must(send_packet(guests_link.get(), packet, {}, after(kLinkPatience)));
  EXPECT_LE(read_to_end(caller).size(), 2 * kStreamWindowBytes);
}

}  // namespace
}  // namespace space::protocol
