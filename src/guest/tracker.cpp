#include "guest/tracker.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/limits.h"

namespace space::guest {
namespace {

constexpr std::array kDefaultExcludes{".git", "node_modules", "__pycache__", ".cache",
                                      ".npm", ".venv",        "*.pyc",       "*.swp"};
// The kernel queues 16384 events, which this many reads can take. A busy writer cannot prolong it.
constexpr int kReadsToCatchUp = 80;

// A glob may spell the whole path, the path below the root, or the name alone. Its * crosses slashes.
bool matches(const std::vector<std::string>& globs, const fs::path& path, const fs::path& root) {
  const std::array<std::string, 3> spellings{path, path.lexically_relative(root), path.filename()};
  return std::ranges::any_of(globs, [&](const std::string& glob) {
    return std::ranges::any_of(
        spellings, [&](const std::string& text) { return ::fnmatch(glob.c_str(), text.c_str(), 0) == 0; });
  });
}

bool same(const protocol::TrackChanges& one, const protocol::TrackChanges& other) {
  return one.roots == other.roots && one.include_globs == other.include_globs &&
         one.exclude_globs == other.exclude_globs;
}

}  // namespace

Result<protocol::Tracking> Tracker::configure(protocol::TrackChanges settings, const Account& account) {
  const std::scoped_lock lock(mutex_);
  if (!settings.enabled) {
    session_.reset();
    return protocol::Tracking();
  }
  if (settings.roots.empty()) {
    settings.roots = {account.home, "/tmp"};
    std::erase_if(settings.roots, [](const std::string& root) { return root == "/" || !path_exists(root); });
  }
  for (std::string& root : settings.roots) root = TRY(account.resolve(root));
  if (settings.use_default_excludes) {
    settings.exclude_globs.insert(settings.exclude_globs.end(), kDefaultExcludes.begin(),
                                  kDefaultExcludes.end());
  }

  if (!session_ || !same(session_->settings, settings)) {
    Wakeup stop = TRY(Wakeup::make());
    auto session = std::make_unique<Session>(std::move(settings), std::move(stop));
    Session* const self = session.get();
    for (const std::string& root : self->settings.roots) {
      const auto descend = [self, root](const fs::path& folder) { return !self->excludes(folder, root); };
      self->watchers.push_back(TRY(Watcher::open(root, descend)));
    }
    self->thread = std::jthread([self] { self->run(); });
    session_ = std::move(session);
  }
  return protocol::Tracking{.monitoring_enabled = true, .observed_since = session_->since};
}

protocol::Changes Tracker::list(const protocol::ListChanges& request) {
  const std::scoped_lock lock(mutex_);
  if (!session_) return {};
  const std::scoped_lock session_lock(session_->mutex);
  session_->catch_up();
  const auto wanted = [&](const Entry& entry) {
    return entry.cursor > request.after_cursor && entry.file.last_modified_at >= request.since;
  };
  const std::optional<Entry>& lost = session_->last_lost;
  protocol::Changes changes{.tracking = {.monitoring_enabled = true, .observed_since = session_->since},
                            .retained_since = lost ? lost->file.last_modified_at : session_->since,
                            .cursor = session_->cursor,
                            .overflowed = lost && wanted(*lost)};
  for (const Entry& entry : session_->entries) {
    if (wanted(entry)) changes.files.push_back(entry.file);
  }
  return changes;
}

void Tracker::Session::run() {
  std::vector<pollfd> watched{{.fd = stop.descriptor(), .events = POLLIN}};
  for (const Watcher& watcher : watchers) watched.push_back({.fd = watcher.descriptor(), .events = POLLIN});
  while (watched[0].revents == 0) {
    ::poll(watched.data(), watched.size(), -1);
    const std::scoped_lock lock(mutex);
    catch_up();
  }
}

bool Tracker::Session::excludes(const fs::path& path, const fs::path& root) const {
  return matches(settings.exclude_globs, path, root);
}

void Tracker::Session::catch_up() {
  for (Watcher& watcher : watchers) {
    pollfd pending{.fd = watcher.descriptor(), .events = POLLIN};
    for (int read = 0; read < kReadsToCatchUp && ::poll(&pending, 1, 0) > 0; ++read) {
      for (const protocol::FileEvent& event : watcher.take_events()) record(event, watcher.root());
    }
  }
}

void Tracker::Session::record(const protocol::FileEvent& event, const fs::path& root) {
  if (event.kind == protocol::Change::unknown) {
    last_lost = Entry{.file = {.last_modified_at = now()}, .cursor = ++cursor};
    return;
  }
  const fs::path path = event.path;
  if (excludes(path, root) ||
      !(settings.include_globs.empty() || matches(settings.include_globs, path, root)))
    return;

  if (const auto known = by_path.find(event.path); known != by_path.end()) {
    entries.splice(entries.end(), entries, known->second);
  } else {
    entries.push_back({.file = {.path = event.path, .root = root}});
    by_path.emplace(entries.back().file.path, std::prev(entries.end()));
  }
  Entry& entry = entries.back();
  entry.cursor = ++cursor;
  entry.file.last_modified_at = now();
  if (std::ranges::count(entry.file.kinds, event.kind) == 0) entry.file.kinds.push_back(event.kind);

  if (entries.size() > limits::kTrackedFiles) {
    by_path.erase(entries.front().file.path);
    if (!last_lost || last_lost->cursor < entries.front().cursor) last_lost = std::move(entries.front());
    entries.pop_front();
  }
}

}  // namespace space::guest
