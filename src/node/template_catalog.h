#pragma once

#include <map>
#include <mutex>

#include "node/machine.h"
#include "node/snapshots.h"
#include "templates/base_image.h"

namespace space::node {

struct Template {
  std::string name;
  std::string description;
  Origin origin;  // With the default size.
  fs::path disk;
  uint64_t disk_bytes = 0;
  Timestamp built_at;
};

// The templates of this node, and for each size that has been asked for, the snapshot of a booted VM.
class TemplateCatalog {
 public:
  TemplateCatalog(const storage::Pool& pool, Machines& machines, Snapshots& snapshots)
      : pool_(pool), machines_(machines), snapshots_(snapshots) {}

  // Brings the image into the pool as `base`, and lets go of what earlier images and agents left.
  Status install(const templates::BaseImage& image);

  const vmm::Kernel& kernel() const { return kernel_; }
  const std::string& guest_digest() const { return guest_digest_; }

  std::vector<Template> list() const { return {base_}; }
  // Takes "name", "name:tag" or "name@sha256:<prefix of the digest>".
  Result<Template> resolve(std::string_view reference) const;

  // Boots a VM to make it, on first use.
  Result<SnapshotRef> snapshot(const Template& of, const Resources& resources);
  std::vector<SnapshotRef> snapshots(const Template& of) const;

 private:
  using Key = std::tuple<std::string, std::string, uint32_t, uint32_t, uint32_t>;
  struct Slot {
    std::mutex mutex;
    SnapshotRef snapshot;
  };

  Result<SnapshotRef> boot_and_capture(const Template& of, const Resources& resources);

  const storage::Pool& pool_;
  Machines& machines_;
  Snapshots& snapshots_;
  Template base_;
  vmm::Kernel kernel_;
  std::string guest_digest_;
  std::mutex mutex_;
  std::map<Key, Slot> slots_;
};

}  // namespace space::node
