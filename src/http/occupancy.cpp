#include "http/occupancy.h"

#include <algorithm>
#include <unordered_map>

namespace space::http {
namespace {

constexpr Duration kMemoryLookPeriod = 500ms;
// Among the requests, all anonymous callers together are one.
constexpr const char* kAllAnonymous = "";
constexpr int kMakeWayTries = 3;
constexpr Duration kMakeWayTime = 250ms;

using OccupantLines = std::map<std::string, std::list<Occupant*>>;

const std::list<Occupant*>& longest_line(const OccupantLines& lines) {
  return std::ranges::max_element(lines, {}, [](const auto& line) { return line.second.size(); })->second;
}

void leave_line(OccupantLines& lines, const std::string& name, std::list<Occupant*>::iterator place) {
  const auto line = lines.find(name);
  line->second.erase(place);
  if (line->second.empty()) lines.erase(line);
}

}  // namespace

Occupancy::Occupancy(const ServerLimits& limits)
    : limits_(limits),
      requests_(limits.connections / 8 * 7),
      bodies_(limits.body_bytes),
      parsed_(limits.parsed_bytes) {}

void Occupancy::displace_one() {
  const std::scoped_lock lock(mutex_);
  displace_one_locked();
}

void Occupancy::displace_one_locked() {
  if (!waiting_.empty()) longest_line(waiting_).front()->displace();
}

bool Occupancy::displace_anonymous() {
  if (anonymous_.empty()) return false;
  const std::list<Occupant*>& line = longest_line(anonymous_);
  std::unordered_map<std::string_view, size_t> asked;
  for (const Occupant* occupant : line) ++asked[occupant->owner_];
  std::ranges::max(line, {}, [&](const Occupant* occupant) { return asked[occupant->owner_]; })->displace();
  return true;
}

// Keys can leave the anonymous less than their half, and then too the old ones make way.
Shares::Part Occupancy::take_anonymous_request() {
  Shares::Part request = requests_.take(kAllAnonymous, 1);
  for (int tried = 0; !request && tried < kMakeWayTries; ++tried) {
    if (const std::scoped_lock lock(mutex_); !displace_anonymous()) break;
    request = requests_.take(kAllAnonymous, 1, after(kMakeWayTime));
  }
  return request;
}

void Occupancy::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  for (const Occupant* occupant : all_) occupant->stream_->abort();
}

Occupant::Occupant(Occupancy& occupancy, std::shared_ptr<Stream> stream, std::string address)
    : occupancy_(occupancy), stream_(std::move(stream)), address_(std::move(address)), owner_(address_) {
  const std::scoped_lock lock(occupancy_.mutex_);
  if (occupancy_.closed_) stream_->abort();
  if (occupancy_.all_.size() >= limits().connections) occupancy_.displace_one_locked();
  occupancy_.all_.insert(this);
  begin_waiting();
}

Occupant::~Occupant() {
  const std::scoped_lock lock(occupancy_.mutex_);
  leave_lines();
  occupancy_.all_.erase(this);
}

void Occupant::begin_waiting() {
  std::list<Occupant*>& line = occupancy_.waiting_[owner_];
  in_line_ = line.insert(line.end(), this);
}

void Occupant::leave_lines() {
  if (in_line_) leave_line(occupancy_.waiting_, owner_, *in_line_);
  if (among_anonymous_) {
    leave_line(occupancy_.anonymous_, address_, *among_anonymous_);
    --occupancy_.anonymous_count_;
  }
  in_line_.reset();
  among_anonymous_.reset();
}

void Occupant::displace() {
  leave_lines();
  occupancy_.all_.erase(this);
  stream_->abort();
  displaced_.request_stop();
}

Status Occupant::count_for(const Caller& caller) {
  if (request_) return {};
  Shares::Part request =
      caller.is_anonymous ? occupancy_.take_anonymous_request() : occupancy_.requests_.take(caller.name, 1);
  if (!request) return fail(Code::rate_limited, "too many requests and streams are open for ", caller.name);

  const std::scoped_lock lock(occupancy_.mutex_);
  if (!in_line_) return fail(Code::no_capacity, "too many connections");
  leave_lines();
  owner_ = caller.name;
  request_ = std::move(request);
  is_anonymous_ = caller.is_anonymous;
  if (is_anonymous_) {
    std::list<Occupant*>& line = occupancy_.anonymous_[address_];
    among_anonymous_ = line.insert(line.end(), this);
    if (++occupancy_.anonymous_count_ > limits().connections / 2) occupancy_.displace_anonymous();
  }
  return {};
}

void Occupant::end_request() {
  {
    const std::scoped_lock lock(occupancy_.mutex_);
    if (occupancy_.all_.contains(this)) {
      leave_lines();
      begin_waiting();
    }
  }
  request_.reset();
  is_anonymous_ = false;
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
