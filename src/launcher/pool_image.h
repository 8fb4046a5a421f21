// Keeps the pool's file system from promising room that the host has not given it.
//
// The image is sparse, and a write that reaches a hole in it can fail long after it was accepted. So every
// block is either allocated on the host or belongs to one file in the pool, `withheld`, which is never
// written. The pool grows as blocks of that file are allocated and then released, and past that by a longer
// image. It shrinks as that file takes free blocks, which are then punched out. Each step can be cut short.
#pragma once

#include "base/files.h"

namespace space::launcher {

class PoolImage {
 public:
  // `pool` is where `image` is mounted, from the loop device `device`.
  PoolImage(fs::path pool, fs::path image, fs::path device)
      : pool_(std::move(pool)), image_(std::move(image)), device_(std::move(device)) {}

  // Of the blocks that the pool may use, what the host has not allocated. Needs no root.
  Result<uint64_t> unbacked_bytes() const;

  // The rest is for root, in a process with one thread.

  // Once after mounting. Of an image that is new, or merely sparse, it withholds nearly all that is free.
  Status secure() const;
  // Grows or shrinks the pool until about this much is free in it. Fails with disk_full, having taken what
  // there was, if the host has too little.
  Status resize(uint64_t free_bytes) const;
  // Takes what deleted files held out of the image.
  Status erase_free_blocks() const;

 private:
  fs::path withheld_path() const { return pool_ / "withheld"; }

  fs::path pool_;
  fs::path image_;
  fs::path device_;
};

// What any user may still write to the file system that holds `path`.
Result<uint64_t> free_bytes_at(const fs::path& path);

// Whether fallocate(2) sets blocks aside there. ZFS and some network file systems do not.
bool can_preallocate(const fs::path& folder);

}  // namespace space::launcher
