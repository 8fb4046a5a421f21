#include "http/occupancy.h"

#include <algorithm>

namespace space::http {
namespace {

constexpr Duration kMemoryLookPeriod = 500ms;
// Among the requests, all anonymous callers together are one.
constexpr const char* kAllAnonymous = "";

}  // namespace

Occupancy::Occupancy(const ServerLimits& limits)
    : limits_(limits),
      requests_(limits.connections / 8 * 7),
      anonymous_requests_(limits.connections / 2),
      bodies_(limits.body_bytes),
      parsed_(limits.parsed_bytes) {}

void Occupancy::displace_one() {
  const std::scoped_lock lock(mutex_);
  displace_one_locked();
}

void Occupancy::displace_one_locked() {
  const auto most =
      std::ranges::max_element(waiting_, {}, [](const auto& line) { return line.second.size(); });
  if (most == waiting_.end()) return;
  Occupant* oldest = most->second.front();
  oldest->end_waiting();
  all_.erase(oldest);
  oldest->stream_->abort();
}

void Occupancy::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  for (const Occupant* occupant : all_) occupant->stream_->abort();
}

Occupant::Occupant(Occupancy& occupancy, std::shared_ptr<Stream> stream, std::string address)
    : occupancy_(occupancy), stream_(std::move(stream)), owner_(std::move(address)) {
  const std::scoped_lock lock(occupancy_.mutex_);
  if (occupancy_.closed_) stream_->abort();
  if (occupancy_.all_.size() >= limits().connections) occupancy_.displace_one_locked();
  occupancy_.all_.insert(this);
  begin_waiting();
}

Occupant::~Occupant() {
  const std::scoped_lock lock(occupancy_.mutex_);
  end_waiting();
  occupancy_.all_.erase(this);
}

void Occupant::begin_waiting() {
  std::list<Occupant*>& line = occupancy_.waiting_[owner_];
  in_line_ = line.insert(line.end(), this);
}

void Occupant::end_waiting() {
  if (!in_line_) return;
  const auto line = occupancy_.waiting_.find(owner_);
  line->second.erase(*std::exchange(in_line_, std::nullopt));
  if (line->second.empty()) occupancy_.waiting_.erase(line);
}

Status Occupant::count_for(const Caller& caller) {
  if (request_) return {};
  const auto refusal = [&] {
    return fail(Code::rate_limited, "too many requests and streams are open for ", caller.name);
  };
  Shares::Part anonymous =
      caller.is_anonymous ? occupancy_.anonymous_requests_.take(caller.name, 1) : nullptr;
  if (caller.is_anonymous && !anonymous) return refusal();
  Shares::Part request = occupancy_.requests_.take(caller.is_anonymous ? kAllAnonymous : caller.name, 1);
  if (!request) return refusal();

  const std::scoped_lock lock(occupancy_.mutex_);
  if (!in_line_) return fail(Code::no_capacity, "too many connections");
  end_waiting();
  owner_ = caller.name;
  request_ = std::move(request);
  anonymous_request_ = std::move(anonymous);
  return {};
}

void Occupant::end_request() {
  {
    const std::scoped_lock lock(occupancy_.mutex_);
    if (occupancy_.all_.contains(this)) {
      end_waiting();
      begin_waiting();
    }
  }
  request_.reset();
  anonymous_request_.reset();
}

Result<Shares::Part> Occupant::reserve(Memory kind, size_t bytes) {
  if (bytes <= kUncountedBytes) return Shares::Part();
  Shares& memory = kind == Memory::body ? occupancy_.bodies_ : occupancy_.parsed_;
  if (bytes > memory.largest())
    return fail(Code::too_large, "the body would take more than ", memory.largest(), " bytes of memory");
  const Deadline deadline = after(limits().memory_wait_time);
  do {
    if (Shares::Part part = memory.take(owner_, bytes, std::min(deadline, after(kMemoryLookPeriod))))
      return part;
  } while (Steady::now() < deadline && !stream_->peer_closed());
  return fail(Code::rate_limited, "too many large requests are under way");
}

}  // namespace space::http
