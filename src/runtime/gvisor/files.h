// The files of a gVisor guest, in its machine's folder or in a snapshot's.
#pragma once

#include "runtime/runtime.h"

namespace space::runtime::gvisor {

struct GuestFiles {
  fs::path folder;

  // The disk: a template's image as EROFS, and what the guest has written over it, if it has ever run.
  fs::path root() const { return folder / "root"; }
  fs::path written() const { return folder / "files"; }
  // What saved memory needs beside that.
  fs::path agent() const { return folder / "agent"; }
  fs::path version() const { return folder / "gvisor-version"; }
  fs::path state() const { return folder / "state"; }
  fs::path memory_map() const { return folder / "memory-map"; }
  fs::path memory() const { return SnapshotFiles{folder}.memory(); }
  // A machine's. The shim can write there, so all that is in it is hostile.
  fs::path work() const { return folder / "work"; }
};

// For a file that never changes. Unlike a reflink, it shares the page cache.
Status share_file(const fs::path& from, const fs::path& to);
// Makes `to`, sharing the blocks of a file that a shim has made.
Status clone_shims_file(const Fd& from, const fs::path& to);

// Copies an archive of the guest's changes out of a pipe, within the size of its disk and the pool's room.
Status take_archive(Fd pipe, const Fd& into, const MachineSpec& spec);

Status copy_guests_disk(const GuestFiles& from, const GuestFiles& into);
std::optional<LostWrites> unsaved_writes(const GuestFiles& files);

}  // namespace space::runtime::gvisor
