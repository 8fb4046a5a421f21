// What the runtimes share: their machines live in the launcher's jails.
#pragma once

#include "runtime/runtime.h"

namespace space::runtime {

class JailedRuntime : public Runtime {
 public:
  JailedRuntime(Fingerprint fingerprint, launcher::Launcher& launcher)
      : fingerprint_(std::move(fingerprint)), launcher_(launcher) {}

  std::string_view name() const final { return fingerprint_.runtime; }
  Fingerprint fingerprint() const final { return fingerprint_; }

  Isolation isolation() const final { return isolation_of(name()); }

  Status set_background(const std::string& id, bool in_background) final {
    return launcher_.set_background(id, in_background);
  }
  EndKind kind_of_end(const std::string& id) final {
    return kind_of_ending(launcher_.ending(id), launcher_.console(id));
  }
  Status destroy(const std::string& id) override { return launcher_.destroy(id); }
  Result<std::vector<std::string>> list() final { return launcher_.list(); }

 protected:
  launcher::Launcher& launcher() const { return launcher_; }

 private:
  const Fingerprint fingerprint_;
  launcher::Launcher& launcher_;
};

}  // namespace space::runtime
