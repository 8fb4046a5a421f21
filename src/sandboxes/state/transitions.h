// A sandbox's states, and the one table of the ways between them.
#pragma once

#include <boost/describe.hpp>
#include <cstdint>
#include <string_view>

namespace space::sandboxes {

enum class State : uint8_t {
  creating,
  stopped,
  starting,
  running,
  pausing,
  paused,
  resuming,
  suspending,
  suspended,
  restoring,
  stopping,
  failed,
  deleting,
  deleted,
};
BOOST_DESCRIBE_ENUM(State, creating, stopped, starting, running, pausing, paused, resuming, suspending,
                    suspended, restoring, stopping, failed, deleting, deleted)

enum class Transition : uint8_t {
  create,
  pause,
  resume,
  suspend,
  restore,
  stop,
  start,
  roll_back,
  recover,
  remove
};

// The state that a sandbox is in meanwhile.
State state_during(Transition transition);
// How an error says it: "cannot VERB a sandbox that is …".
std::string_view verb_of(Transition transition);
bool may_begin(Transition transition, State from);
// Whether some transition begins, ends or is taken back with this step.
bool may_follow(State before, State after);

// It was put to sleep, and is so until it is woken.
constexpr bool is_asleep(State state) {
  return state == State::paused || state == State::suspended || state == State::stopped;
}

// It has no VM, and only a snapshot.
constexpr bool is_stored_away(State state) {
  return state == State::suspended || state == State::stopped || state == State::failed;
}

constexpr bool is_coming_up(State state) {
  return state == State::creating || state == State::starting || state == State::resuming ||
         state == State::restoring;
}

// Its processes stand still, or are about to, and would go on after a wake.
constexpr bool is_frozen(State state) {
  return state == State::pausing || state == State::paused || state == State::suspending ||
         state == State::suspended;
}

constexpr bool is_ending(State state) {
  return state == State::deleting || state == State::deleted;
}

}  // namespace space::sandboxes
