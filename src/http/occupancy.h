// Who holds a listener's connections and memory. Private to this folder.
//
// An address says little: behind a proxy, all clients have the same. So a request is counted for the caller
// that its handler names, within that caller's share, and is then never displaced. Any other connection (an
// idle one, or one whose request has proved nothing) stays only until a newcomer needs its place.
#pragma once

#include <list>
#include <set>

#include "http/server.h"

namespace space::http {

class Occupant;

// Safe from any thread.
class Occupancy {
 public:
  explicit Occupancy(const ServerLimits& limits);

  const ServerLimits& limits() const { return limits_; }
  // Cuts the connection that has waited longest, of the caller or address that has the most waiting.
  void displace_one();
  // Cuts every connection, and all that come later.
  void close();

 private:
  friend Occupant;

  void displace_one_locked();

  const ServerLimits limits_;
  Shares requests_;  // Fewer than the connections, so that some can always be displaced.
  Shares anonymous_requests_;
  Shares bodies_;
  Shares parsed_;
  std::mutex mutex_;
  std::set<Occupant*> all_;
  std::map<std::string, std::list<Occupant*>> waiting_;  // By owner, oldest first.
  bool closed_ = false;
};

// One connection's place, for that connection's thread.
class Occupant {
 public:
  Occupant(Occupancy& occupancy, std::shared_ptr<Stream> stream, std::string address);
  Occupant(const Occupant&) = delete;
  Occupant& operator=(const Occupant&) = delete;
  ~Occupant();

  const ServerLimits& limits() const { return occupancy_.limits(); }
  // As Exchange's calls of the same names.
  Status count_for(const Caller& caller);
  Result<Shares::Part> reserve(Memory kind, size_t bytes);
  void end_request();

 private:
  friend Occupancy;

  // These two need the occupancy's mutex.
  void begin_waiting();
  void end_waiting();

  Occupancy& occupancy_;
  const std::shared_ptr<Stream> stream_;
  std::string owner_;  // Its last caller, or else its address.
  std::optional<std::list<Occupant*>::iterator> in_line_;
  Shares::Part request_;
  Shares::Part anonymous_request_;
};

}  // namespace space::http
