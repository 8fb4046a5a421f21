#include "guest/kept_watches.h"

#include <poll.h>

#include "base/socket.h"

namespace space::guest {
namespace {

// Half of the kernel's limit for one user.
constexpr size_t kKeptWatches = 64;
// The rest wait for the next poll.
constexpr size_t kEventsPerPoll = 1000;

Failure no_such_watch(const std::string& id) {
  return fail(Code::not_found, "the sandbox has no watch ", id);
}

}  // namespace

Status KeptWatches::keep(const protocol::KeepWatch& request, const fs::path& folder, Account account) {
  TRY(stat_folder(folder));
  Watcher watcher = TRY(Watcher::open(
      folder, [recursive = request.recursive](const fs::path&) { return recursive; }, request.options));
  const std::scoped_lock lock(mutex_);
  if (kept_.size() >= kKeptWatches)
    return fail(Code::too_large, "a sandbox keeps at most ", kKeptWatches, " watches; stop some");
  kept_.emplace(request.id, Kept{std::move(watcher), std::move(account), request.actor.with_root_rights});
  return {};
}

Result<protocol::WatchEvents> KeptWatches::poll(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  const auto found = kept_.find(id);
  if (found == kept_.end()) return no_such_watch(id);
  Watcher& watcher = found->second.watcher;
  const ActingAs rights(found->second.account, found->second.with_root_rights);
  protocol::WatchEvents taken{.root = watcher.root()};
  const Deadline deadline = after(1s);
  while (taken.events.size() < kEventsPerPoll && Steady::now() < deadline &&
         wait_for(watcher.descriptor(), POLLIN, Steady::now())) {
    std::ranges::move(watcher.take_events(), std::back_inserter(taken.events));
  }
  return taken;
}

Status KeptWatches::drop(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  if (kept_.erase(id) == 0) return no_such_watch(id);
  return {};
}

}  // namespace space::guest
