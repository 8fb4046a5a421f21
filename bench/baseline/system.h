// The little plumbing that the baseline needs. Every failure throws, and ends the program.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace space::baseline {

template <typename Number>
Number must(Number returned, const std::string& doing) {
  if (returned < 0) throw std::system_error(errno, std::generic_category(), doing);
  return returned;
}

class File {
 public:
  File() = default;
  File(int descriptor, const std::string& doing) : descriptor_(must(descriptor, doing)) {}
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  int get() const { return descriptor_; }

  void write(std::string_view bytes) const {
    while (!bytes.empty())
      bytes.remove_prefix(must(::write(descriptor_, bytes.data(), bytes.size()), "write"));
  }

  // Appends what has come, and fails at the end.
  void read_more(std::string& into) const {
    char buffer[4096];  // NOLINT(*-avoid-c-arrays)
    const ssize_t got = must(::read(descriptor_, buffer, sizeof buffer), "read");
    if (got == 0) throw std::runtime_error("the VM hung up");
    into.append(buffer, got);
  }

 private:
  int descriptor_ = -1;
};

class Stopwatch {
 public:
  double milliseconds() const {
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - began_).count();
  }

 private:
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
};

}  // namespace space::baseline
