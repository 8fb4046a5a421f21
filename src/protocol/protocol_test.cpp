#include <deque>

#include "base/testing.h"
#include "protocol/agent_client.h"

namespace space::protocol {
namespace {

using namespace std::string_view_literals;
using testing::FailsWith;
using testing::must;

Deadline soon() {
  return after(60s);
}

struct ChannelTest : ::testing::Test {
  std::pair<Socket, Socket> ends = must(Socket::pair());
  Channel sender{std::move(ends.first)};
  Channel receiver{std::move(ends.second)};
};

TEST_F(ChannelTest, CarriesFramesOfEverySizeInOrder) {
  const std::vector<size_t> sizes{0, 1, 2035, 2036, 70000, 3, limits::kAgentFrameBytes - 8, 5};
  const auto bytes_of = [](size_t size) { return std::string(size, static_cast<char>(size)); };
  const std::jthread sending([&] {
    for (const size_t size : sizes) {
      must(sender.send({.kind = FrameKind::standard_error, .seq = size << 32, .bytes = bytes_of(size)},
                       soon()));
    }
  });
  for (const size_t size : sizes) {
    const Frame frame = must(receiver.receive(soon()));
    EXPECT_EQ(frame.kind, FrameKind::standard_error);
    EXPECT_EQ(frame.seq, size << 32);
    EXPECT_TRUE(frame.bytes == bytes_of(size)) << size;
  }
}

TEST_F(ChannelTest, SendsSeveralFramesThatTheSocketHasNoRoomFor) {
  std::string large;
  while (large.size() < kMiB) large += concat(large.size(), " ");
  const std::vector<Frame> frames{{.kind = FrameKind::standard_output, .seq = 1, .bytes = "small"},
                                  {.kind = FrameKind::standard_error, .seq = 2, .bytes = large},
                                  {.kind = FrameKind::end},
                                  {.kind = FrameKind::data, .bytes = large}};
  const std::jthread sending([&] { must(sender.send_all(frames, soon())); });
  for (const Frame& sent : frames) {
    const Frame frame = must(receiver.receive(soon()));
    EXPECT_TRUE(std::tie(frame.kind, frame.seq, frame.bytes) == std::tie(sent.kind, sent.seq, sent.bytes));
  }
}

TEST_F(ChannelTest, AnErrorFrameLeavesItWhole) {
  must(sender.send_error(fail(Code::disk_full, "no room").error(), soon()));
  EXPECT_THAT(receiver.receive(soon()), FailsWith(Code::disk_full, "no room"));
  EXPECT_FALSE(receiver.broken());
}

TEST_F(ChannelTest, AnErrorCannotPoseAsTheServersOwn) {
  const Error forged{.code = Code::unauthorized,
                     .message = std::string(50'000, 'x'),
                     .details = {{"reason", "sandbox_not_running"}}};
  must(sender.send_error(forged, soon()));
  const Error received = receiver.receive(soon()).error();
  EXPECT_EQ(received.code, Code::internal);
  EXPECT_EQ(received.message.size(), 3 * limits::kPathBytes);
  EXPECT_TRUE(received.details.empty());
}

TEST_F(ChannelTest, CarriesOnAfterATimeout) {
  must(sender.socket().write("\3\4\0\0\0ab"sv, soon()));
  EXPECT_THAT(receiver.receive(after(1ms)), FailsWith(Code::timed_out, ""));
  EXPECT_FALSE(receiver.broken());
  must(sender.socket().write("cd", soon()));
  EXPECT_EQ(must(receiver.receive(soon())).bytes, "abcd");
}

TEST_F(ChannelTest, RefusesToSendTooMuch) {
  const std::string bytes(limits::kAgentFrameBytes + 1, 'x');
  EXPECT_THAT(sender.send({.kind = FrameKind::data, .bytes = bytes}, soon()), FailsWith(Code::too_large, ""));
  EXPECT_FALSE(sender.broken());
}

TEST(Channel, BreaksOnAMalformedHeader) {
  for (const std::string_view header :
       {"\3\xff\xff\xff\xff"sv, "\0\0\0\0\0"sv, "\7\0\0\0\0"sv, "\5\7\0\0\0"sv}) {
    auto [peer, socket] = must(Socket::pair());
    Channel channel(std::move(socket));
    must(peer.write(header, soon()));
    EXPECT_THAT(channel.receive(soon()), FailsWith(Code::internal, "malformed"));
    EXPECT_TRUE(channel.broken());
  }
}

// The test plays the agent, on the far end of each connection that was dialled.
struct ClientTest : ::testing::Test {
  template <typename Request>
  AgentClient::Dialogue answered(const Request& request) {
    AgentClient::Dialogue call = must(client.begin(request));
    EXPECT_EQ(must(agents.back().receive_message<json::object>(soon())).at("verb").as_string(),
              Request::kVerb);
    must(agents.back().send_message(Nothing(), soon()));
    must(call.channel().receive(soon()));
    return call;
  }

  std::deque<Channel> agents;
  AgentClient client{[this](Deadline) -> Result<Socket> {
    auto [near, far] = must(Socket::pair());
    agents.emplace_back(std::move(far));
    return std::move(near);
  }};
};

TEST_F(ClientTest, ReusesOnlyFinishedConnections) {
  answered(Sync()).finish();
  answered(Sync());
  EXPECT_EQ(agents.size(), 1);
  EXPECT_TRUE(agents[0].socket().peer_closed());
  answered(Sync());
  EXPECT_EQ(agents.size(), 2);
}

TEST_F(ClientTest, SkipsAConnectionThatTheAgentClosed) {
  answered(Sync()).finish();
  agents[0].socket().abort();
  answered(Sync());
  EXPECT_EQ(agents.size(), 2);
}

TEST_F(ClientTest, KeepsOnlyTheGreetingsConnection) {
  {
    AgentClient::Dialogue earlier = answered(Sync());
    answered(Greet()).finish();
    earlier.finish();
  }
  EXPECT_TRUE(agents[0].socket().peer_closed());
  answered(Sync());
  EXPECT_EQ(agents.size(), 2);
}

TEST_F(ClientTest, AStreamStartsWithWhatWasReadAhead) {
  AgentClient::Dialogue call = must(client.begin(ConnectPort{.port = 80}));
  must(agents[0].socket().write("\1\2\0\0\0{}hello"sv, soon()));
  must(call.channel().receive(soon()));
  const std::unique_ptr<Stream> stream = std::move(call).into_stream();
  std::string bytes(5, ' ');
  must(read_exactly(*stream, bytes, soon()));
  EXPECT_EQ(bytes, "hello");
}

TEST_F(ClientTest, DisconnectBreaksCallsAndStreams) {
  AgentClient::Dialogue call = answered(Sync());
  const std::unique_ptr<Stream> stream = answered(ConnectPort()).into_stream();
  client.disconnect();
  EXPECT_THAT(call.channel().receive(soon()), FailsWith(Code::unavailable, ""));
  std::string byte(1, ' ');
  EXPECT_EQ(must(stream->read(byte, soon())), 0);
  EXPECT_THAT(client.call(Sync()), FailsWith(Code::unavailable, "not running"));
}

}  // namespace
}  // namespace space::protocol
