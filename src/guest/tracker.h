#pragma once

#include <list>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "guest/wakeup.h"
#include "guest/watcher.h"

namespace space::guest {

// Remembers the latest limits::kTrackedFiles paths that changed. Safe from any thread.
class Tracker {
 public:
  // Starts afresh, unless the settings are those in use. `account` gives the roots their home.
  Result<protocol::Tracking> configure(protocol::TrackChanges settings, const Account& account);
  protocol::Changes list(const protocol::ListChanges& request);

 private:
  struct Entry {
    protocol::ChangedFile file;
    uint64_t cursor = 0;
  };

  struct Session {
    Session(protocol::TrackChanges wanted, Wakeup wakeup)
        : settings(std::move(wanted)), stop(std::move(wakeup)) {}
    ~Session() { stop.ring(); }

    void run();
    bool excludes(const fs::path& path, const fs::path& root) const;
    // These two need the mutex held.
    void catch_up();
    void record(const protocol::FileEvent& event, const fs::path& root);

    const protocol::TrackChanges settings;
    const Wakeup stop;
    const Timestamp since = now();

    std::mutex mutex;
    std::vector<Watcher> watchers;
    std::list<Entry> entries;  // Oldest first.
    std::unordered_map<std::string_view, std::list<Entry>::iterator> by_path;
    uint64_t cursor = 0;
    std::optional<Entry> last_lost;

    std::jthread thread;
  };

  std::mutex mutex_;
  std::unique_ptr<Session> session_;
};

}  // namespace space::guest
