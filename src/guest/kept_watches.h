// Watches that are polled. They cost no thread: their events wait in the kernel's queue.
#pragma once

#include <mutex>

#include "guest/watcher.h"

namespace space::guest {

class KeptWatches {
 public:
  // The thread has the actor's rights.
  Status keep(const protocol::KeepWatch& request, const fs::path& folder, Account account);
  Result<protocol::WatchEvents> poll(const std::string& id);
  Status drop(const std::string& id);

 private:
  struct Kept {
    Watcher watcher;
    Account account;
    bool with_root_rights = false;
  };

  std::mutex mutex_;
  std::map<std::string, Kept> kept_;
};

}  // namespace space::guest
