#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <set>

namespace space::sandboxes {

// Lets one holder act at a time, in the order in which they asked. A place is taken while the request is
// being answered and waited for later, so a pause and then a wake happen in that order.
class Turns {
  struct Line {
    std::mutex mutex;
    std::condition_variable moved;
    std::set<uint64_t> places;
    uint64_t issued = 0;
  };

 public:
  // Dropping it gives up the place, whether or not its turn came.
  class Turn {
   public:
    Turn(Turn&&) = default;
    Turn& operator=(Turn&&) = delete;
    ~Turn() { leave(); }

    void wait() const {
      std::unique_lock lock(line_->mutex);
      line_->moved.wait(lock, [&] { return *line_->places.begin() == place_; });
    }

    void leave() {
      const std::shared_ptr<Line> line = std::move(line_);
      if (!line) return;
      const std::scoped_lock lock(line->mutex);
      line->places.erase(place_);
      line->moved.notify_all();
    }

   private:
    friend Turns;
    Turn(std::shared_ptr<Line> line, uint64_t place) : line_(std::move(line)), place_(place) {}

    std::shared_ptr<Line> line_;
    uint64_t place_;
  };

  Turn take() {
    const std::scoped_lock lock(line_->mutex);
    line_->places.insert(++line_->issued);
    return {line_, line_->issued};
  }

  size_t length() const {
    const std::scoped_lock lock(line_->mutex);
    return line_->places.size();
  }

 private:
  std::shared_ptr<Line> line_ = std::make_shared<Line>();
};

using Turn = Turns::Turn;

}  // namespace space::sandboxes
