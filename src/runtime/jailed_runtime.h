// What the runtimes of virtual machines share: the launcher's jail, the agent's tap, and a disk in one file.
#pragma once

#include "runtime/disk_watch.h"
#include "runtime/runtime.h"

namespace space::runtime {

class JailedRuntime : public Runtime {
 public:
  JailedRuntime(Fingerprint fingerprint, launcher::Launcher& launcher)
      : fingerprint_(std::move(fingerprint)), launcher_(launcher) {}

  std::string_view name() const final { return fingerprint_.runtime; }
  Fingerprint fingerprint() const final { return fingerprint_; }

  Status make_disk(const fs::path& folder, const std::optional<fs::path>& image, uint64_t bytes) final;
  Status copy_disk(const fs::path& from, const fs::path& into) final;
  Status copy_snapshot(const fs::path& from, const fs::path& into) final;
  bool has_disk(const fs::path& folder) const final { return path_exists(SnapshotFiles{folder}.disk()); }
  std::optional<std::string> lost_writes(const fs::path& folder) const final {
    return DiskWatch::noted_loss(folder);
  }
  Status sync_disk(const fs::path& folder) final { return sync_path(SnapshotFiles{folder}.disk()); }

  Result<Socket> connect_agent(const std::string& id, Deadline deadline) final {
    return launcher_.dial_agent(id, deadline);
  }
  Status set_background(const std::string& id, bool in_background) final {
    return launcher_.set_background(id, in_background);
  }
  EndKind kind_of_end(const std::string& id) final {
    return kind_of_ending(launcher_.ending(id), launcher_.console(id));
  }
  Status destroy(const std::string& id) final { return launcher_.destroy(id); }
  Result<std::vector<std::string>> list() final { return launcher_.list(); }

 protected:
  launcher::Launcher& launcher() const { return launcher_; }

 private:
  const Fingerprint fingerprint_;
  launcher::Launcher& launcher_;
};

}  // namespace space::runtime
