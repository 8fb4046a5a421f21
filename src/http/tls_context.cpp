// Certificates, keys and trust: all of TLS that is settled before a connection.
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include "http/tls.h"
#include "http/tls_support.h"

namespace space::http {
namespace {

using Certificate = Owned<X509, X509_free>;

Owned<BIO, BIO_free> reader_of(std::string_view pem) {
  return Owned<BIO, BIO_free>(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
}

Result<std::vector<Certificate>> read_certificates(std::string_view pem) {
  const auto reader = reader_of(pem);
  std::vector<Certificate> certificates;
  while (X509* certificate = PEM_read_bio_X509(reader.get(), nullptr, nullptr, nullptr)) {
    certificates.emplace_back(certificate);
  }
  // The end of the text is an error too, of this one kind. Any other is a damaged certificate.
  const bool reached_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  if (certificates.empty() || !reached_end) return tls_failure(Code::invalid, "read a PEM certificate");
  ERR_clear_error();
  return certificates;
}

int choose_protocol(SSL* ssl, const unsigned char** chosen, unsigned char* chosen_size,
                    const unsigned char* offered, unsigned offered_size, void* /*unused*/) {
  const AlpnList& ours = *static_cast<const AlpnList*>(SSL_get_app_data(ssl));
  unsigned char* found = nullptr;
  if (ours.empty() || SSL_select_next_proto(&found, chosen_size, ours.data(), ours.size(), offered,
                                            offered_size) != OPENSSL_NPN_NEGOTIATED) {
    return SSL_TLSEXT_ERR_NOACK;
  }
  *chosen = found;
  return SSL_TLSEXT_ERR_OK;
}

}  // namespace

Result<TlsContext> TlsContext::make() {
  TlsContext made;
  made.context_.reset(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  if (!made.context_) return tls_failure(Code::internal, "set up TLS");
  SSL_CTX_set_min_proto_version(made.native(), TLS1_2_VERSION);
  // Renegotiation would make a write wait for a read.
  SSL_CTX_set_options(made.native(), SSL_OP_NO_RENEGOTIATION);
  return made;
}

Result<TlsContext> TlsContext::client(std::string_view authorities_pem) {
  TlsContext made = TRY(make());
  if (authorities_pem.empty()) {
    if (SSL_CTX_set_default_verify_paths(made.native()) != 1)
      return tls_failure(Code::internal, "load authorities");
    return made;
  }
  TRY(made.trust(authorities_pem));
  return made;
}

Status TlsContext::trust(std::string_view authorities_pem) const {
  const std::vector<Certificate> authorities = TRY(read_certificates(authorities_pem));
  for (const Certificate& authority : authorities) {
    if (X509_STORE_add_cert(SSL_CTX_get_cert_store(native()), authority.get()) != 1) {
      return tls_failure(Code::invalid, "trust a certificate");
    }
  }
  return {};
}

Result<TlsContext> TlsContext::mutual(std::string_view chain_pem, std::string_view key_pem,
                                      std::string_view authority_pem) {
  TlsContext made = TRY(server(chain_pem, key_pem));
  TRY(made.trust(authority_pem));
  SSL_CTX_set_verify(made.native(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_min_proto_version(made.native(), TLS1_3_VERSION);
  SSL_CTX_set_num_tickets(made.native(), 0);
  return made;
}

Result<TlsContext> TlsContext::unverified_client() {
  TlsContext made = TRY(make());
  SSL_CTX_set_cert_verify_callback(made.native(), [](X509_STORE_CTX*, void*) { return 1; }, nullptr);
  return made;
}

Result<TlsContext> TlsContext::server(Chooser choose) {
  const auto owner = std::make_shared<std::pair<TlsContext, Chooser>>(TRY(make()), std::move(choose));
  int (*const switch_context)(SSL*, int*, void*) = [](SSL* ssl, int*, void* chooser) {
    const char* name = SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name);
    const Result<TlsContext> chosen = (*static_cast<Chooser*>(chooser))(name != nullptr ? name : "");
    const bool switched = chosen && SSL_set_SSL_CTX(ssl, chosen->native()) != nullptr;
    return switched ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
  };
  TlsContext made;
  made.context_ = {owner, owner->first.native()};
  SSL_CTX_set_tlsext_servername_callback(made.native(), switch_context);
  SSL_CTX_set_tlsext_servername_arg(made.native(), &owner->second);
  return made;
}

Result<TlsContext> TlsContext::server(std::string_view chain_pem, std::string_view key_pem) {
  TlsContext made = TRY(make());
  SSL_CTX* context = made.native();
  const std::vector<Certificate> chain = TRY(read_certificates(chain_pem));
  // Without a callback, OpenSSL would ask for an encrypted key's password on the terminal.
  const auto no_password = [](char*, int, int, void*) { return 0; };
  const Owned<EVP_PKEY, EVP_PKEY_free> key(
      PEM_read_bio_PrivateKey(reader_of(key_pem).get(), nullptr, no_password, nullptr));
  if (!key) return tls_failure(Code::invalid, "read a PEM key");
  bool fine = SSL_CTX_use_certificate(context, chain.front().get()) == 1 &&
              SSL_CTX_use_PrivateKey(context, key.get()) == 1 && SSL_CTX_check_private_key(context) == 1;
  for (const Certificate& issuer : std::span(chain).subspan(1)) {
    fine = fine && SSL_CTX_add1_chain_cert(context, issuer.get()) == 1;
  }
  if (!fine) return tls_failure(Code::invalid, "use the certificate and its key");
  SSL_CTX_set_alpn_select_cb(context, choose_protocol, nullptr);
  return made;
}

}  // namespace space::http
