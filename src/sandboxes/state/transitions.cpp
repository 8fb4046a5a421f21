#include "sandboxes/state/transitions.h"

#include <algorithm>
#include <vector>

namespace space::sandboxes {
namespace {

struct Way {
  Transition transition;
  std::string_view verb;
  std::vector<State> from;
  State during;
  std::vector<State> to;  // One that fails goes back to where it came from.
};

const std::vector<Way>& ways() {
  using enum State;
  // clang-format off
  static const std::vector<Way> table{
    {Transition::create,    "create",    {},                                            creating,   {running}},
    {Transition::pause,     "pause",     {running},                                     pausing,    {paused}},
    {Transition::resume,    "wake",      {paused},                                      resuming,   {running}},
    {Transition::suspend,   "suspend",   {running, paused},                             suspending, {suspended}},
    {Transition::restore,   "wake",      {suspended},                                   restoring,  {running}},
    {Transition::stop,      "stop",      {running, paused, suspended, failed},          stopping,   {stopped}},
    {Transition::start,     "wake",      {stopped, failed},                             starting,   {running}},
    {Transition::roll_back, "roll back", {running, paused, suspended, stopped, failed}, restoring,  {running}},
    {Transition::recover,   "recover",   {running, paused},                             restoring,  {running, suspended, stopped, failed}},
    {Transition::remove,    "delete",    {creating, starting, running, pausing, paused, resuming, suspending,
                                          suspended, restoring, stopping, stopped, failed}, deleting, {deleted}},
  };
  // clang-format on
  return table;
}

const Way& way_of(Transition transition) {
  return *std::ranges::find(ways(), transition, &Way::transition);
}

bool is_among(State state, const std::vector<State>& states) {
  return std::ranges::count(states, state) != 0;
}

}  // namespace

State state_during(Transition transition) {
  return way_of(transition).during;
}

std::string_view verb_of(Transition transition) {
  return way_of(transition).verb;
}

bool may_begin(Transition transition, State from) {
  return is_among(from, way_of(transition).from);
}

bool may_follow(State before, State after) {
  return before == after || std::ranges::any_of(ways(), [&](const Way& way) {
           if (after == way.during) return is_among(before, way.from);
           const bool is_taken_back = way.transition != Transition::remove && is_among(after, way.from);
           return before == way.during && (is_among(after, way.to) || is_taken_back);
         });
}

}  // namespace space::sandboxes
