// One mutex for each name, which takes memory only while it is held.
#pragma once

#include <condition_variable>
#include <mutex>
#include <set>
#include <string>

#include "base/clock.h"

namespace space {

class KeyedMutex {
 public:
  class [[nodiscard]] Lock {
   public:
    Lock(KeyedMutex& all, std::string key, Deadline deadline = kNever) : all_(all), key_(std::move(key)) {
      std::unique_lock lock(all_.mutex_);
      is_held_ = all_.released_.wait_until(lock, deadline, [this] { return all_.held_.insert(key_).second; });
    }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() {
      if (!is_held_) return;
      const std::scoped_lock lock(all_.mutex_);
      all_.held_.erase(key_);
      all_.released_.notify_all();
    }

    // False if the deadline came first.
    bool is_held() const { return is_held_; }

   private:
    KeyedMutex& all_;
    const std::string key_;
    bool is_held_ = false;
  };

 private:
  std::mutex mutex_;
  std::condition_variable released_;
  std::set<std::string> held_;
};

}  // namespace space
