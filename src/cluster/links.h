// Connections to nodes, over mutual TLS. Whoever has the database and the master key is a member.
#pragma once

#include "cluster/directory.h"
#include "http/client.h"
#include "http/tls.h"
#include "storage/key_ring.h"

namespace space::cluster {

// Every request to a node has this: the plane that it is for, a mark, and the sandbox that it names, if any.
// A node that sends the mark back has done nothing, so the request may go to another.
inline constexpr std::string_view kRouteHeader = "Spaceport-Route";
// The status with which a node sends the mark back, for a sandbox that is not its own.
inline constexpr int kMisdirected = 421;

enum class Plane : uint8_t { control, data, peer };
BOOST_DESCRIBE_ENUM(Plane, control, data, peer)

struct Route {
  Plane plane = Plane::peer;
  std::string mark;
  std::string sandbox_id;

  static Result<Route> parse(std::string_view header);
  std::string text() const { return concat(enum_name(plane), ' ', mark, ' ', sandbox_id); }
};

// Whether a call failed before the node was sent any of it.
bool was_not_sent(const Error& error);

// Safe from any thread.
class Links {
 public:
  static Result<std::unique_ptr<Links>> open(db::Database& database, storage::KeyRing& keys,
                                             const Directory& directory);

  const http::TlsContext& tls() const { return tls_; }

  // An idle one, or a new one. After a failure the node has been sent nothing.
  Result<std::unique_ptr<Stream>> take(const Peer& node);
  // For one that is between two requests.
  void give_back(const Peer& node, std::unique_ptr<Stream> link);

  // One of the calls that nodes offer each other: see api/relay/node_plane.cpp. It ends if the node is lost.
  Status call(const Peer& node, std::string_view name, const json::object& arguments, Duration patience);

 private:
  struct Idle {
    std::unique_ptr<Stream> link;
    Deadline expires;
  };

  // Null if there is none.
  std::unique_ptr<Stream> take_idle(const Peer& node);
  Result<std::unique_ptr<Stream>> dial(const Peer& node) const;

  http::TlsContext tls_;
  const Directory* directory_ = nullptr;
  std::mutex mutex_;
  std::map<std::string, std::vector<Idle>> idle_;  // By lease and address.
  Deadline next_sweep_;
};

}  // namespace space::cluster
