// Watches that are polled. Each follows its changes as they happen, and keeps them until it is asked.
#pragma once

#include <memory>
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
  class Kept;

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Kept>> kept_;
};

}  // namespace space::guest
