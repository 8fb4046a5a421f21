// A shell on a template's files, with no agent: under stock runsc, or on the host itself.
#pragma once

#include <vector>

#include "bare.h"
#include "system.h"

namespace space::baseline {

// A folder on the disk, in a mount namespace of this process's own. Both end with it.
class Workplace {
 public:
  // `files` is an ext4 image for the host, or for runsc a snapshot's EROFS root.
  Workplace(std::string files, std::string runsc);
  Workplace(const Workplace&) = delete;
  Workplace& operator=(const Workplace&) = delete;
  ~Workplace();

  const std::string& folder() const { return folder_; }
  bool is_host() const { return runsc_.empty(); }
  std::vector<std::string> runsc(const std::vector<std::string>& words) const;

 private:
  std::string runsc_;
  std::string folder_ = "/var/tmp/space-baseline-XXXXXX";
};

class BareShell final : public Bare {
 public:
  explicit BareShell(const Workplace& place);
  BareShell(const BareShell&) = delete;
  BareShell& operator=(const BareShell&) = delete;
  ~BareShell() override;

  // Of a checkpoint of a shell that has just started.
  double restore() override;
  // The whole `runsc run` of a shell that runs one command.
  double start_to_exit(const std::string& argv);
  double run(const std::string& argv) override;
  // Through its pipes.
  double upload(size_t bytes) override;
  double download(size_t bytes) override;
  double stop_and_copy() override;

 private:
  void start(const std::vector<std::string>& command);
  std::vector<std::string> starting(const std::string& verb) const;
  void send(const std::string& script) const;
  void await_end();

  const Workplace& place_;
  std::string name_;
  File input_;
  File output_;
  std::string unread_;
  pid_t pid_ = 0;
};

}  // namespace space::baseline
