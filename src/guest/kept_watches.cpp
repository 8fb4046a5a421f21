#include "guest/kept_watches.h"

#include <poll.h>

#include <array>
#include <deque>
#include <thread>

#include "base/socket.h"
#include "guest/wakeup.h"

namespace space::guest {
namespace {

// Half of the kernel's limit for one user.
constexpr size_t kKeptWatches = 64;
constexpr size_t kEventsKept = 10000;
// The rest wait for the next poll.
constexpr size_t kEventsPerPoll = 1000;

Failure no_such_watch(const std::string& id) {
  return fail(Code::not_found, "the sandbox has no watch ", id);
}

}  // namespace

class KeptWatches::Kept {
 public:
  Kept(Watcher watcher, Wakeup stop, Account account, bool with_root_rights)
      : watcher_(std::move(watcher)),
        stop_(std::move(stop)),
        account_(std::move(account)),
        with_root_rights_(with_root_rights) {}
  ~Kept() { stop_.ring(); }

  protocol::WatchEvents take() {
    const std::scoped_lock lock(mutex_);
    catch_up();
    protocol::WatchEvents taken{.root = watcher_.root()};
    for (; !events_.empty() && taken.events.size() < kEventsPerPoll; events_.pop_front())
      taken.events.push_back(std::move(events_.front()));
    return taken;
  }

 private:
  // A new folder is watched only once its creation has been read, so reading cannot wait for a poll.
  void follow() {
    std::array<pollfd, 2> watched{pollfd{.fd = stop_.descriptor(), .events = POLLIN},
                                  pollfd{.fd = watcher_.descriptor(), .events = POLLIN}};
    while (watched[0].revents == 0) {
      ::poll(watched.data(), watched.size(), -1);
      const std::scoped_lock lock(mutex_);
      catch_up();
    }
  }

  void catch_up() {
    const ActingAs rights(account_, with_root_rights_);
    const Deadline deadline = after(1s);
    while (Steady::now() < deadline && wait_for(watcher_.descriptor(), POLLIN, Steady::now())) {
      for (protocol::FileEvent& event : watcher_.take_events()) {
        if (events_.size() < kEventsKept) {
          events_.push_back(std::move(event));
        } else {
          events_.back() = {.path = watcher_.root(), .kind = protocol::Change::unknown};
        }
      }
    }
  }

  Watcher watcher_;
  const Wakeup stop_;
  const Account account_;
  const bool with_root_rights_;
  std::mutex mutex_;
  std::deque<protocol::FileEvent> events_;
  std::jthread thread_{[this] { follow(); }};
};

Status KeptWatches::keep(const protocol::KeepWatch& request, const fs::path& folder, Account account) {
  TRY(stat_folder(folder));
  Watcher watcher = TRY(Watcher::open(
      folder, [recursive = request.recursive](const fs::path&) { return recursive; }, request.options));
  Wakeup stop = TRY(Wakeup::make());
  const std::scoped_lock lock(mutex_);
  if (kept_.size() >= kKeptWatches)
    return fail(Code::too_large, "a sandbox keeps at most ", kKeptWatches, " watches; stop some");
  kept_[request.id] = std::make_shared<Kept>(std::move(watcher), std::move(stop), std::move(account),
                                             request.actor.with_root_rights);
  return {};
}

Result<protocol::WatchEvents> KeptWatches::poll(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  const auto found = kept_.find(id);
  if (found == kept_.end()) return no_such_watch(id);
  return found->second->take();
}

Status KeptWatches::drop(const std::string& id) {
  const std::scoped_lock lock(mutex_);
  if (kept_.erase(id) == 0) return no_such_watch(id);
  return {};
}

}  // namespace space::guest
