#include "sandboxes/state/lifecycle.h"

#include <algorithm>

namespace space::sandboxes {

void LastUse::note(Activity activity, Timestamp at) {
  access = std::max(access, at);
  if (activity == Activity::command) command = std::max(command, at);
}

void LastUse::merge(const LastUse& other) {
  *this = {std::max(access, other.access), std::max(command, other.command), std::max(guest, other.guest)};
}

Timestamp IdleStage::due(const LastUse& last) const {
  const Timestamp used = watches == Activity::command ? last.command : last.access;
  return std::clamp(last.guest, used, used + busy_guest_extension) + after;
}

Lifecycle Lifecycle::standard() {
  return {.stages = {{.after = 6h, .action = IdleAction::suspend}}};
}

Lifecycle Lifecycle::idle_timeout(Duration timeout, IdleAction action) {
  return {.wake_on = {Activity::access}, .stages = {{.after = timeout, .action = action}}};
}

bool Lifecycle::wakes_on(Activity activity) const {
  return std::ranges::any_of(wake_on, [&](Activity trigger) { return trigger <= activity; });
}

std::optional<IdleStage> Lifecycle::as_idle_timeout() const {
  if (stages.size() != 1) return std::nullopt;
  const IdleStage& stage = stages.front();
  const bool plain = stage.watches == Activity::access && stage.busy_guest_extension == Duration::zero() &&
                     (stage.action == IdleAction::suspend || stage.action == IdleAction::remove);
  return plain ? std::optional(stage) : std::nullopt;
}

}  // namespace space::sandboxes
