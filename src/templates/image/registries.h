// Which registries the server may fetch from, and how.
#pragma once

#include "gateway/host/dialer.h"
#include "templates/build/plan.h"

namespace space::templates {

// The operator's settings of the same names.
struct ImportOptions {
  std::vector<std::string> private_registries;   // "host[:port]"
  std::vector<std::string> insecure_registries;  // The same, and they need no TLS.
  std::vector<std::string> registry_mirrors;     // "REGISTRY=MIRROR[/path]"
  uint32_t max_image_mib = 65536;
  gateway::DialerOptions dialer;  // For every other registry, which is reached as a sandbox would reach it.
  std::string extra_cas_pem;
};

// As ImageReference has it, from a login's registry, which is often written as a URL.
std::string plain_registry(std::string_view text);

struct ImageReference {
  static Result<ImageReference> parse(std::string_view text);

  std::string text;      // Without its tag if it has a digest too.
  std::string registry;  // "host[:port]"
};

class Registries {
 public:
  // Fails with invalid, and names the setting.
  static Result<Registries> make(const ImportOptions& options);

  // Refuses one on this host or a private address, unless the operator has named it.
  Status check(const ImageReference& reference) const;

  // In the format of containers-registries.conf(5).
  const std::string& configuration() const { return configuration_; }
  // Whether the operator has named it, or a mirror of it. Only then may its fetch dial the named ones itself,
  // as it must for loopback and for plain HTTP.
  bool is_direct(const ImageReference& reference) const;
  bool is_named(const Endpoint& endpoint) const;
  const std::vector<std::string>& named() const { return named_; }
  const std::vector<Endpoint>& endpoints() const { return endpoints_; }
  const std::string& extra_cas_pem() const { return extra_cas_pem_; }
  const gateway::Dialer& dialer() const { return dialer_; }

 private:
  Status add_named(std::string_view registry);

  std::string configuration_;
  std::vector<std::string> named_;
  std::vector<std::string> mirrored_;
  std::vector<Endpoint> endpoints_;
  std::string extra_cas_pem_;
  gateway::Dialer dialer_;
};

// In the format of containers-auth.json(5), with only the login that is meant for this image's registry.
std::string auth_file_for(const ImageReference& reference, const std::vector<RegistryLogin>& logins);

}  // namespace space::templates
