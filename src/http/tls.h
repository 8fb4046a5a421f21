// TLS 1.2 and 1.3 over any Stream.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/stream.h"

struct ssl_ctx_st;

namespace space::http {

// One side's certificates. Cheap to copy, and safe from any thread.
class TlsContext {
 public:
  // Trusts the authorities in `authorities_pem` alone or, without any, the system's.
  static Result<TlsContext> client(std::string_view authorities_pem = {});
  // For a peer that is known by the transport that leads to it.
  static Result<TlsContext> unverified_client();
  // The chain begins with the server's own certificate.
  static Result<TlsContext> server(std::string_view chain_pem, std::string_view key_pem);
  // A server that gets its certificate in each handshake, for the name that the client asks for.
  using Chooser = std::function<Result<TlsContext>(std::string_view server_name)>;
  static Result<TlsContext> server(Chooser choose);

  // For either side, among peers whose certificates all come from one authority and who trust no other.
  static Result<TlsContext> mutual(std::string_view chain_pem, std::string_view key_pem,
                                   std::string_view authority_pem);

  ssl_ctx_st* native() const { return context_.get(); }

 private:
  static Result<TlsContext> make();
  Status trust(std::string_view authorities_pem) const;

  std::shared_ptr<ssl_ctx_st> context_;
};

// `protocols` are ALPN names, the preferred first.
class TlsStream : public Stream {
 public:
  // Fails with forbidden unless the certificate is trusted and names `host`, a name or an address.
  static Result<std::unique_ptr<TlsStream>> connect(std::unique_ptr<Stream> transport,
                                                    const TlsContext& context, const std::string& host,
                                                    const std::vector<std::string>& protocols,
                                                    Deadline deadline);
  static Result<std::unique_ptr<TlsStream>> accept(std::unique_ptr<Stream> transport,
                                                   const TlsContext& context,
                                                   const std::vector<std::string>& protocols,
                                                   Deadline deadline);

  // What ALPN agreed on, or empty.
  virtual std::string protocol() const = 0;
};

}  // namespace space::http
