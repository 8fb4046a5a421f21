// The folder, able to reflink, that holds the files of machines and of recent snapshots.
#pragma once

#include "base/files.h"

namespace space::storage {

class Pool {
 public:
  struct Options {
    fs::path folder;
    // The file system that really holds the bytes. A pool in a sparse image shows room that may not be there.
    fs::path beneath;
    uint64_t min_free_bytes = 0;
  };

  static Result<Pool> open(Options options);

  fs::path images() const { return options_.folder / "images"; }
  fs::path machines() const { return options_.folder / "machines"; }
  fs::path snapshots() const { return options_.folder / "snapshots"; }

  // Fails with no_capacity if less than the minimum is free.
  Status require_room() const;
  // Whether it is time to drop what can be fetched again.
  bool is_tight() const;

  // Copies a file in, keeping its holes. It is whole and on disk, or absent.
  static Status import_file(const fs::path& from, const fs::path& to);

  // Whether the host has started anew since the last call to note_boot. If so, only what was synced is whole.
  Result<bool> host_restarted() const;
  Status note_boot() const;

 private:
  explicit Pool(Options options) : options_(std::move(options)) {}
  Result<uint64_t> free_bytes() const;

  Options options_;
};

}  // namespace space::storage
