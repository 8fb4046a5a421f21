// The host's side of the protocol, for one VM. Safe from any thread. Whatever comes back is a guest's word.
#pragma once

#include <functional>
#include <memory>

#include "base/limits.h"
#include "protocol/channel.h"
#include "protocol/messages.h"

namespace space::protocol {

class AgentClient {
  struct Connections;

 public:
  // A request that is under way. It may outlive its client.
  class Dialogue {
   public:
    Dialogue(Dialogue&&) noexcept;
    Dialogue& operator=(Dialogue&&) noexcept;
    // Hangs up, unless finished.
    ~Dialogue();

    Channel& channel() { return *channel_; }
    // Says that the request's last frame has been read, so that its connection can serve another.
    void finish();
    // After ConnectPort's reply.
    std::unique_ptr<Stream> into_stream() &&;

   private:
    friend AgentClient;
    Dialogue(std::shared_ptr<Connections> connections, std::unique_ptr<Channel> channel);

    class RawStream;

    std::shared_ptr<Connections> connections_;
    std::unique_ptr<Channel> channel_;
    bool finished_ = false;
  };

  // Gives a new connection to the agent.
  using Dial = std::function<Result<Socket>(Deadline)>;

  explicit AgentClient(Dial dial);
  ~AgentClient() { disconnect(); }

  // Sends a request, and leaves its reply and all that follows to the caller.
  template <typename Request>
  Result<Dialogue> begin(const Request& request, Deadline deadline = after(limits::kAgentCallTime)) {
    return begin(Request::kVerb, to_json(request), deadline);
  }

  // For a request with one reply and nothing after it.
  template <typename Request>
  Result<typename Request::Reply> call(const Request& request,
                                       Deadline deadline = after(limits::kAgentCallTime)) {
    Dialogue pending = TRY(begin(request, deadline));
    auto reply = pending.channel().template receive_message<typename Request::Reply>(deadline);
    if (reply) pending.finish();
    return reply;
  }

  // For a VM that is gone: breaks every call under way, and fails later ones with unavailable.
  void disconnect();
  bool is_disconnected() const;

 private:
  Result<Dialogue> begin(std::string_view verb, json::value body, Deadline deadline);

  std::shared_ptr<Connections> connections_;
};

}  // namespace space::protocol
