#pragma once

#include <string>

namespace space::baseline {

// What a sandbox is compared with. Each call gives the milliseconds that it took.
class Bare {
 public:
  virtual ~Bare() = default;

  // Until it answers.
  virtual double restore() = 0;
  // `argv` is a JSON array. The command must succeed.
  virtual double run(const std::string& argv) = 0;
  // With a program in the guest, to and from one file there.
  virtual double upload(size_t bytes) = 0;
  virtual double download(size_t bytes) = 0;
  // Stops the guest, writes all of its memory to a file, and lets it run on.
  virtual double stop_and_copy() = 0;
};

}  // namespace space::baseline
