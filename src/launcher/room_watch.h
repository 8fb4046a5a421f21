// The server holds guests before the pool is full, and makes the pool grow. While there is no server, each
// VM's keeper stops its VMM instead. The two tell each other apart by a lock on the VM's console file.
#pragma once

#include <sys/types.h>

#include "base/files.h"

namespace space::launcher {

// For the server: the keeper does nothing, and costs nothing, until this descriptor closes.
Result<Fd> relieve_keeper(const fs::path& console);

// For the keeper, which has `console` open to write. `disk` is any descriptor of the VM's disk.
void watch_room_in_background(pid_t vmm, int stop_signal, int console, int disk);

}  // namespace space::launcher
