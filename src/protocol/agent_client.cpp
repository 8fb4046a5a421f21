#include "protocol/agent_client.h"

#include <mutex>
#include <vector>

namespace space::protocol {
namespace {

constexpr size_t kIdleConnections = 4;
// What sits in socket buffers is lost with a dropped stream, and must still be in the guest's journal.
constexpr int kReceiveBufferBytes = 512 << 10;

Failure gone() {
  return fail(Code::unavailable, "the sandbox is not running");
}

}  // namespace

struct AgentClient::Connections {
  explicit Connections(Dial dialer) : dial(std::move(dialer)) {}

  Result<std::unique_ptr<Channel>> lease(Deadline deadline) {
    std::unique_lock lock(mutex);
    if (disconnected) return gone();
    std::unique_ptr<Channel> channel;
    while (!channel && !idle.empty()) {
      if (!idle.back()->socket().peer_closed()) channel = std::move(idle.back());
      idle.pop_back();
    }
    if (!channel) {
      lock.unlock();
      channel = std::make_unique<Channel>(TRY(context(dial(deadline), "reach the guest agent")));
      ::setsockopt(channel->socket().descriptor(), SOL_SOCKET, SO_RCVBUF, &kReceiveBufferBytes,
                   sizeof kReceiveBufferBytes);
      lock.lock();
      if (disconnected) return gone();
    }
    reusable_by_live[channel.get()] = true;
    return channel;
  }

  void give_back(std::unique_ptr<Channel> channel, bool finished) {
    const std::scoped_lock lock(mutex);
    const bool reusable = reusable_by_live.extract(channel.get()).mapped();
    if (finished && reusable && idle.size() < kIdleConnections && !channel->broken() && channel->rest()) {
      idle.push_back(std::move(channel));
    }
  }

  // The mutex must be held.
  void retire_all() {
    idle.clear();
    for (auto& [channel, reusable] : reusable_by_live) reusable = false;
  }

  const Dial dial;
  std::mutex mutex;
  std::vector<std::unique_ptr<Channel>> idle;
  std::map<Channel*, bool> reusable_by_live;
  bool disconnected = false;
};

// Keeps its call, so that disconnect() still reaches it.
class AgentClient::Dialogue::RawStream final : public Stream {
 public:
  explicit RawStream(Dialogue call) : call_(std::move(call)), unread_(call_.channel().take_unread()) {}

  Result<size_t> read(std::span<char> buffer, Deadline deadline) override {
    if (unread_.empty()) return socket().read(buffer, deadline);
    const size_t size = unread_.copy(buffer.data(), buffer.size());
    unread_.erase(0, size);
    return size;
  }
  Status write(std::string_view bytes, Deadline deadline) override { return socket().write(bytes, deadline); }
  void close_write() override { socket().close_write(); }
  void abort() override { socket().abort(); }
  bool peer_closed() const override { return socket().peer_closed(); }

 private:
  Socket& socket() const { return call_.channel_->socket(); }

  Dialogue call_;
  std::string unread_;
};

AgentClient::Dialogue::Dialogue(std::shared_ptr<Connections> connections, std::unique_ptr<Channel> channel)
    : connections_(std::move(connections)), channel_(std::move(channel)) {}

AgentClient::Dialogue::Dialogue(Dialogue&&) noexcept = default;

AgentClient::Dialogue& AgentClient::Dialogue::operator=(Dialogue&& other) noexcept {
  Dialogue taken(std::move(other));
  std::swap(connections_, taken.connections_);
  std::swap(channel_, taken.channel_);
  std::swap(finished_, taken.finished_);
  return *this;
}

AgentClient::Dialogue::~Dialogue() {
  if (channel_) connections_->give_back(std::move(channel_), finished_);
}

void AgentClient::Dialogue::finish() {
  finished_ = true;
}

std::unique_ptr<Stream> AgentClient::Dialogue::into_stream() && {
  finished_ = false;
  return std::make_unique<RawStream>(std::move(*this));
}

AgentClient::AgentClient(Dial dial) : connections_(std::make_shared<Connections>(std::move(dial))) {}

void AgentClient::disconnect() {
  const std::scoped_lock lock(connections_->mutex);
  connections_->disconnected = true;
  connections_->retire_all();
  for (const auto& [channel, reusable] : connections_->reusable_by_live) channel->socket().abort();
}

bool AgentClient::is_disconnected() const {
  const std::scoped_lock lock(connections_->mutex);
  return connections_->disconnected;
}

Result<AgentClient::Dialogue> AgentClient::begin(std::string_view verb, json::value body, Deadline deadline) {
  json::object request;
  request["verb"] = verb;
  request["body"] = std::move(body);
  std::unique_ptr<Channel> channel = TRY(connections_->lease(deadline));
  if (verb == Greet::kVerb) {
    // The agent is about to reset the others, and its resets may arrive after the next request has left.
    const std::scoped_lock lock(connections_->mutex);
    connections_->retire_all();
    connections_->reusable_by_live[channel.get()] = true;
  }
  Dialogue call(connections_, std::move(channel));
  TRY(call.channel().send({.kind = FrameKind::message, .bytes = json::serialize(request)}, deadline));
  return call;
}

}  // namespace space::protocol
