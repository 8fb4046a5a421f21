// /run is in memory, so that no socket or pid file outlives a boot. Yet images and build steps put folders
// there that their servers need, so the disk's own /run is copied in at boot, and back after each step.
#pragma once

#include "base/result.h"

namespace space::guest {

Status load_run_folder();
Status save_run_folder();

}  // namespace space::guest
