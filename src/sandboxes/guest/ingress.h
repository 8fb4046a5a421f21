// The way into a sandbox for callers with no API key: its tokens, its ports' host names and their
// certificates.
#pragma once

#include "http/tls.h"
#include "sandboxes/guest/token_holders.h"
#include "storage/key_ring.h"

namespace space::sandboxes {

struct IngressOptions {
  std::string domain;
  uint16_t port = 0;  // At which clients reach the data listener.
  std::optional<http::TlsContext> certificate;
};

// Takes as long wherever they differ.
bool same_secret(std::string_view first, std::string_view second);

class Ingress {
 public:
  enum class Right : uint8_t { commands_and_files, ports };
  struct Address {
    std::string sandbox_id;
    uint16_t port = 0;
  };

  static Result<Ingress> open(const IngressOptions& options, db::Database& database, storage::KeyRing& keys);

  // The sandbox's short id, a keyed hash, and the id of the API key that it is for. So it is stored nowhere,
  // is the same after a sleep or a restart, and differs in a fork.
  std::string token(const TokenHolder& holder, Right right) const;
  // Nothing unless it is such a token. Its key may have ended.
  std::optional<TokenHolder> holder_of(std::string_view given, const std::string& sandbox_id,
                                       Right right) const;
  // A keyed hash in hex. Each use must begin its messages in a way of its own.
  std::string sign(std::string_view message) const;
  // The sandbox that a token says it is for, which is no proof.
  static std::string sandbox_named_by(std::string_view token);

  uint16_t port() const { return options_.port; }
  // What follows "PORT-ID." in a URL.
  std::string authority() const;
  // Nothing unless a Host header is PORT-ID.DOMAIN.
  std::optional<Address> read_host(std::string_view host) const;

  const http::TlsContext& tls() const { return tls_; }
  // What clients must trust. Empty with the operator's certificate.
  const std::string& generated_ca_pem() const { return generated_ca_pem_; }

 private:
  Ingress(IngressOptions options, storage::Secret key) : options_(std::move(options)), key_(std::move(key)) {}
  Status generate_certificates(db::Database& database, storage::KeyRing& keys);

  IngressOptions options_;
  storage::Secret key_;
  http::TlsContext tls_;
  std::string generated_ca_pem_;
};

}  // namespace space::sandboxes
