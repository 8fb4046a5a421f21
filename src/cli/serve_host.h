#pragma once

#include "cli/settings.h"
#include "node/machine.h"

namespace space::cli {

// What the server takes of the host while it is still root.
struct Host {
  Settings settings;  // With the ports that it really got.
  std::unique_ptr<launcher::Launcher> launcher;
  Listener control_listener;
  Listener data_listener;
  node::Runtimes runtimes;
};

// Whatever stands in the way is refused here, at once and with its remedy.
Result<Host> claim_host(Settings settings);

}  // namespace space::cli
