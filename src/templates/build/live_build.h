#pragma once

#include <condition_variable>
#include <deque>

#include "templates/build/builds.h"

namespace space::templates {

// A build as the database has it. Its log is written once it has ended.
struct StoredBuild {
  Build build;
  std::vector<BuildLogLine> lines;
};
BOOST_DESCRIBE_STRUCT(StoredBuild, (), (build, lines))

bool has_ended(const Build& build);

// A build and its log, in memory. Safe from any thread.
class LiveBuild {
 public:
  explicit LiveBuild(StoredBuild stored);

  void log(std::string_view text);
  // Gives what the edit made of it.
  Build edit(const std::function<void(Build&)>& change);
  Build build() const;
  StoredBuild stored() const;
  // Waits until the deadline for a line from `from_index` on, or for the end.
  BuildProgress progress(uint64_t from_index, Deadline deadline) const;

  std::stop_source cancelled;
  // Held while it is started, or is ended before it has started.
  std::mutex starting;

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  Build build_;
  std::deque<BuildLogLine> lines_;
  size_t bytes_ = 0;
  uint64_t next_index_ = 0;
};

}  // namespace space::templates
