// What is measured, and how. Each sample of the server is followed by one of the baseline, so that both meet
// the same load.
#pragma once

#include "cli/bench/rig.h"

namespace space::cli::bench {

struct Effort {
  size_t starts = 20;
  size_t commands = 200;
  size_t slow_rounds = 5;
  size_t transfer_mib = 32;
  size_t idle_sandboxes = 10;
  json::array command{"echo"};
};

struct Trial {
  std::string name;
  bool is_quick = true;
  std::vector<Row> rows;
  std::function<Status(Rig&, const Effort&, std::vector<Row>&)> measure;
};

// Programs that agents run, against the host itself.
Trial work_trial();
// Many sandboxes: at once, from one snapshot, idle, and busy.
Trial burst_trial();
Trial copies_trial();
Trial crowd_trial();
Trial busy_trial();
std::vector<Trial> all_trials();

}  // namespace space::cli::bench
