#pragma once

#include <utility>

namespace space {

// Runs an action when the scope ends, unless the work was kept.
template <typename Action>
class [[nodiscard]] Undo {
 public:
  explicit Undo(Action action) : action_(std::move(action)) {}
  Undo(const Undo&) = delete;
  Undo& operator=(const Undo&) = delete;
  ~Undo() {
    if (armed_) action_();
  }

  void cancel() { armed_ = false; }

 private:
  Action action_;
  bool armed_ = true;
};

}  // namespace space
