// The certificate authority that guests trust. It lives in the server: a gateway gets only leaves.
#pragma once

#include <memory>

#include "gateway/link.h"
#include "keys/sealed.h"

struct evp_pkey_st;
struct x509_st;

namespace space::gateway {

class Authority {
 public:
  // A new authority's certificate and key, for the caller to keep. With `only_below`, clients trust it for
  // no name outside that domain.
  static Result<Certificate> generate(const std::optional<HostName>& only_below = std::nullopt);
  static Result<Authority> load(const Certificate& own);

  const std::string& certificate_pem() const { return pem_; }
  // With a key of its own. Safe from any thread.
  Result<Certificate> issue(const Host& host) const;
  // The same for a process that is client and server, and keeps it for as long as it runs.
  Result<Certificate> issue_to_peer(const Host& host) const;

 private:
  Result<Certificate> issue(const Host& host, int days, const char* uses) const;

  std::string pem_;
  std::shared_ptr<x509_st> certificate_;
  std::shared_ptr<evp_pkey_st> key_;
};

// A certificate authority that is kept as a secret of the server's. It may be limited to the names below one.
Result<Authority> server_authority(db::Database& database, storage::KeyRing& keys, std::string_view name,
                                   const std::optional<HostName>& only_below = std::nullopt);

}  // namespace space::gateway
