#pragma once

#include <unistd.h>

#include <utility>

#include "base/result.h"

namespace space {

// The one owner of a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int descriptor) : descriptor_(descriptor) {}
  Fd(Fd&& other) noexcept : descriptor_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    reset(other.release());
    return *this;
  }
  ~Fd() { reset(); }

  int get() const { return descriptor_; }
  explicit operator bool() const { return descriptor_ >= 0; }
  int release() { return std::exchange(descriptor_, -1); }
  void reset(int descriptor = -1) {
    if (const int old = std::exchange(descriptor_, descriptor); old >= 0) ::close(old);
  }

 private:
  int descriptor_ = -1;
};

// Takes what a system call returned: a new descriptor, or -1 with errno.
template <typename... Parts>
Result<Fd> own(long returned, const Parts&... doing) {
  if (returned < 0) return fail_errno(doing...);
  return Fd(static_cast<int>(returned));
}

}  // namespace space
