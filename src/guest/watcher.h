#pragma once

#include <sys/inotify.h>

#include "guest/file_ops.h"

namespace space::guest {

// The changes in one folder, by inotify. A move is `renamed` for the old name and `created` for the new.
// Where changes were missed there is an `unknown` event.
class Watcher {
 public:
  // Says which of the folders below are watched too.
  using Descend = std::function<bool(const fs::path&)>;

  static Result<Watcher> open(const fs::path& root, Descend descend, protocol::WatchOptions options = {});

  // Readable when there are events.
  int descriptor() const { return inotify_.get(); }
  // Never waits.
  std::vector<protocol::FileEvent> take_events();
  const fs::path& root() const { return root_; }
  bool root_is_gone() const { return folders_.empty(); }

 private:
  Watcher(Fd inotify, fs::path root, Descend descend)
      : inotify_(std::move(inotify)), root_(std::move(root)), descend_(std::move(descend)) {}

  Status add_folder(const fs::path& folder);
  Status add_tree(const fs::path& folder, bool announce);
  void remove_tree_watches(const fs::path& folder);
  void translate(const inotify_event& event);
  void note(const fs::path& path, protocol::Change kind) { events_.push_back({.path = path, .kind = kind}); }

  Fd inotify_;
  fs::path root_;
  Descend descend_;
  protocol::WatchOptions options_;
  std::map<int, std::string> folders_;
  std::vector<protocol::FileEvent> events_;
  uint32_t draft_cookie_ = 0;
  bool draft_is_new_ = false;
};

}  // namespace space::guest
