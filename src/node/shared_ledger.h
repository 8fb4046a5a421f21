// What a node needs of a ledger that other nodes write too.
//
// A sandbox has one owner, so its record is read once and then only saved. Snapshots and templates have none:
// any node may change them, and what a node holds in memory is a copy.
#pragma once

#include <functional>
#include <memory>
#include <set>

#include "node/records.h"

namespace space::node {

struct SnapshotScope {
  enum class By : uint8_t { id, sandbox, tenant, label_name, template_digest };

  By by = By::id;
  std::set<std::string> keys;

  static SnapshotScope of(By by, const std::string& key) { return {by, {key}}; }
  // The same for all of a tenant's labels that differ only after a colon.
  static std::string label_name(std::string_view tenant, std::string_view label) {
    return concat(tenant, '/', label.substr(0, label.find(':')));
  }

  bool covers(const SnapshotRecord& record) const {
    switch (by) {
      case By::id:
        return keys.contains(record.id);
      case By::sandbox:
        return keys.contains(record.sandbox_id);
      case By::tenant:
        return keys.contains(record.tenant);
      case By::label_name:
        return record.label && keys.contains(label_name(record.tenant, *record.label));
      case By::template_digest:
        return record.cause == SnapshotCause::of_template && keys.contains(record.origin.template_digest);
    }
    return false;
  }
};

class SharedLedger {
 public:
  virtual ~SharedLedger() = default;

  virtual const std::string& node_id() const = 0;
  // Of this node's lease. No other lease has had it.
  virtual int64_t epoch() const = 0;
  // False while no VM can run here.
  virtual bool holds_lease() const = 0;

  // With all their ancestors.
  virtual Result<std::vector<SnapshotRecord>> snapshots_in(const SnapshotScope& scope) = 0;
  // Edits the stored record, as one step.
  virtual Result<SnapshotRecord> edit_snapshot(const std::string& id,
                                               const std::function<void(SnapshotRecord&)>& edit) = 0;
  // No other node changes a template for as long as this is held.
  virtual Result<std::shared_ptr<const void>> lock_templates() = 0;
};

}  // namespace space::node
