// gVisor's kernel, the Sentry: one process, and the calls that it takes. A guest may have taken it over.
#pragma once

#include "base/clock.h"
#include "base/json.h"
#include "shim/saved_files.h"

namespace space::shim {

class Sentry {
 public:
  struct Memory {
    uint64_t guest = 0;
    uint64_t own = 0;

    bool operator==(const Memory&) const = default;
  };

  static Result<Sentry> open(pid_t pid);

  pid_t pid() const { return pid_; }
  // Readable once it has ended.
  int exit_descriptor() const { return handle_.get(); }
  // The file that holds the contents of what the guest has written.
  int store() const { return store_.get(); }

  Memory measure_memory() const;
  // Every system call of the guest adds to it.
  std::chrono::nanoseconds processor_time() const;

  // It counts these, and ends if it is resumed more often than paused.
  Status pause() const { return call("containerManager.Pause", {}, {}); }
  Status resume() const { return call("containerManager.Resume", {}, {}); }

  // These two copy no file's contents: the caller reflinks store().
  Status checkpoint(int state, int memory_map, int pages, const FileListing& listing) const;
  Status list_files(const FileListing& listing) const;
  Status export_files(int archive) const;

 private:
  static Status call(std::string_view method, json::object argument, const std::vector<int>& files);

  pid_t pid_ = 0;
  clockid_t clock_ = 0;
  Fd handle_;
  Fd sizes_;
  Fd memory_;
  Fd store_;
  Fd nowhere_;
};

}  // namespace space::shim
