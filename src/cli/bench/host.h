// What the benchmark can do only on the server's own host, as root: run the baseline and read /proc.
#pragma once

#include <memory>

#include "base/files.h"
#include "base/socket.h"
#include "runtime/runtime.h"

namespace space::cli::bench {

// The program in bench/baseline, with one snapshot. Its VMs end with it.
class Baseline {
 public:
  Baseline(pid_t pid, Socket socket) : pid_(pid), socket_(std::move(socket)) {}
  ~Baseline();

  // Gives the milliseconds that the request took.
  Result<double> ask(std::string_view request);

 private:
  pid_t pid_;
  Socket socket_;
};

class ServerHost {
 public:
  // Finds the server that has this snapshot. The error says what is lacking. `vmm` may be empty.
  static Result<ServerHost> find(const std::string& snapshot_id, const std::string& runtime,
                                 const std::string& vmm);

  Result<std::unique_ptr<Baseline>> start_baseline(const std::string& snapshot_id, runtime::Size size) const;
  // The template's own programs, with no sandbox.
  Result<std::unique_ptr<Baseline>> start_on_host(std::string_view template_digest) const;
  Result<double> server_cpu_seconds() const;

 private:
  Result<std::unique_ptr<Baseline>> spawn_baseline(std::vector<std::string> words) const;

  fs::path server_;  // In /proc.
  fs::path baseline_;
  fs::path vmm_;
  std::string runtime_;
};

// All that processes, the page cache and the kernel hold.
Result<double> used_memory_mib();

}  // namespace space::cli::bench
