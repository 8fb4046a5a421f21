#include "templates/build/live_build.h"

#include "templates/limits.h"

namespace space::templates {
namespace {

size_t weight_of(const BuildLogLine& line) {
  return line.text.size() + sizeof line;
}

}  // namespace

bool has_ended(const Build& build) {
  return build.ended_at.has_value();
}

LiveBuild::LiveBuild(StoredBuild stored)
    : build_(std::move(stored.build)),
      lines_(stored.lines.begin(), stored.lines.end()),
      next_index_(lines_.empty() ? 0 : lines_.back().index + 1) {}

void LiveBuild::log(std::string_view text) {
  const std::scoped_lock lock(mutex_);
  if (has_ended(build_)) return;
  lines_.push_back({next_index_++, now(), std::string(text.substr(0, limits::kBuildLogLineBytes))});
  for (bytes_ += weight_of(lines_.back()); bytes_ > limits::kBuildLogBytes; lines_.pop_front())
    bytes_ -= weight_of(lines_.front());
  changed_.notify_all();
}

Build LiveBuild::edit(const std::function<void(Build&)>& change) {
  const std::scoped_lock lock(mutex_);
  change(build_);
  changed_.notify_all();
  return build_;
}

Build LiveBuild::build() const {
  const std::scoped_lock lock(mutex_);
  return build_;
}

StoredBuild LiveBuild::stored() const {
  const std::scoped_lock lock(mutex_);
  return {build_, {lines_.begin(), lines_.end()}};
}

BuildProgress LiveBuild::progress(uint64_t from_index, Deadline deadline) const {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline, [&] { return has_ended(build_) || next_index_ > from_index; });
  const auto first = std::ranges::lower_bound(lines_, from_index, {}, &BuildLogLine::index);
  return {.build = build_, .lines = {first, lines_.end()}, .next_index = std::max(next_index_, from_index)};
}

}  // namespace space::templates
