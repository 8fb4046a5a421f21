// OpenSSL works on memory buffers under a lock, and the transport is read and written outside it, so that a
// reader and a writer never wait for each other.
#include "http/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <mutex>

namespace space::http {
namespace {

constexpr size_t kPieceBytes = size_t{64} << 10;
constexpr Duration kGoodbyeTime = 5s;

template <auto Free>
struct Freer {
  void operator()(auto* pointer) const { Free(pointer); }
};
template <typename T, auto Free>
using Owned = std::unique_ptr<T, Freer<Free>>;
using Certificate = Owned<X509, X509_free>;

Failure tls_failure(Code code, std::string_view doing) {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return fail(code, doing, ": ", reason != nullptr ? reason : "TLS failed");
}

Owned<BIO, BIO_free> reader_of(std::string_view pem) {
  return Owned<BIO, BIO_free>(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
}

Result<std::vector<Certificate>> read_certificates(std::string_view pem) {
  const auto reader = reader_of(pem);
  std::vector<Certificate> certificates;
  while (X509* certificate = PEM_read_bio_X509(reader.get(), nullptr, nullptr, nullptr)) {
    certificates.emplace_back(certificate);
  }
  if (certificates.empty()) return tls_failure(Code::invalid, "read a PEM certificate");
  ERR_clear_error();
  return certificates;
}

class OpenSslStream final : public TlsStream {
 public:
  OpenSslStream(std::unique_ptr<Stream> transport, const TlsContext& context,
                const std::vector<std::string>& protocols)
      : transport_(std::move(transport)), ssl_(SSL_new(context.native())) {
    if (!ssl_) throw std::bad_alloc();
    SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_app_data(ssl_.get(), this);
    for (const std::string& name : protocols) {
      protocols_.push_back(static_cast<unsigned char>(name.size()));
      protocols_.insert(protocols_.end(), name.begin(), name.end());
    }
  }

  Status connect(const std::string& host, Deadline deadline) {
    SSL* ssl = ssl_.get();
    SSL_set_connect_state(ssl);
    SSL_set_verify(ssl, SSL_VERIFY_PEER, nullptr);
    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    // OpenSSL takes an empty name to mean no check, and a leading dot to mean any name below it.
    if (host.empty() || host.starts_with('.') || host.contains('\0'))
      return fail(Code::invalid, "bad host name");
    const bool is_address = X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), host.c_str()) == 1;
    if ((!is_address &&
         (SSL_set1_host(ssl, host.c_str()) != 1 || SSL_set_tlsext_host_name(ssl, host.c_str()) != 1)) ||
        SSL_set_alpn_protos(ssl, protocols_.data(), protocols_.size()) != 0) {
      return tls_failure(Code::invalid, host);
    }
    Status status = handshake(deadline);
    if (const long verdict = SSL_get_verify_result(ssl); verdict != X509_V_OK) {
      return fail(Code::forbidden, "the certificate of ", host, ": ", X509_verify_cert_error_string(verdict));
    }
    return status;
  }

  Status accept(Deadline deadline) {
    SSL_set_accept_state(ssl_.get());
    return handshake(deadline);
  }

  static int choose_protocol(SSL* ssl, const unsigned char** chosen, unsigned char* chosen_size,
                             const unsigned char* offered, unsigned offered_size, void* /*unused*/) {
    const auto& ours = static_cast<OpenSslStream*>(SSL_get_app_data(ssl))->protocols_;
    unsigned char* found = nullptr;
    if (ours.empty() || SSL_select_next_proto(&found, chosen_size, ours.data(), ours.size(), offered,
                                              offered_size) != OPENSSL_NPN_NEGOTIATED) {
      return SSL_TLSEXT_ERR_NOACK;
    }
    *chosen = found;
    return SSL_TLSEXT_ERR_OK;
  }

  Result<size_t> read(std::span<char> buffer, Deadline deadline) override {
    while (true) {
      {
        const std::scoped_lock lock(ssl_mutex_);
        ERR_clear_error();
        size_t size = 0;
        if (SSL_read_ex(ssl_.get(), buffer.data(), buffer.size(), &size) == 1) return size;
        const int error = SSL_get_error(ssl_.get(), 0);
        if (error == SSL_ERROR_ZERO_RETURN) return 0;
        if (error != SSL_ERROR_WANT_READ) return tls_failure(Code::unavailable, "receive");
      }
      if (TRY(receive(deadline))) continue;
      // Many peers hang up without a closing alert. Only a cut record is taken for a fault.
      const std::scoped_lock lock(ssl_mutex_);
      if (SSL_has_pending(ssl_.get()) == 1) return fail(Code::unavailable, "the connection was cut");
      return 0;
    }
  }

  Status write(std::string_view bytes, Deadline deadline) override {
    const std::scoped_lock writing(write_mutex_);
    while (!bytes.empty()) {
      {
        const std::scoped_lock lock(ssl_mutex_);
        ERR_clear_error();
        size_t size = 0;
        if (SSL_write_ex(ssl_.get(), bytes.data(), std::min(bytes.size(), kPieceBytes), &size) != 1) {
          return tls_failure(Code::unavailable, "send");
        }
        bytes.remove_prefix(size);
      }
      TRY(flush(deadline));
    }
    return {};
  }

  void close_write() override {
    const std::scoped_lock writing(write_mutex_);
    {
      const std::scoped_lock lock(ssl_mutex_);
      if ((SSL_get_shutdown(ssl_.get()) & SSL_SENT_SHUTDOWN) == 0) SSL_shutdown(ssl_.get());
    }
    std::ignore = flush(after(kGoodbyeTime));
    transport_->close_write();
  }

  void abort() override { transport_->abort(); }
  bool peer_closed() const override { return transport_->peer_closed(); }

  std::string protocol() const override {
    const unsigned char* name = nullptr;
    unsigned size = 0;
    SSL_get0_alpn_selected(ssl_.get(), &name, &size);
    return {name, name + size};
  }

  std::string server_name() const override {
    const char* name = SSL_get_servername(ssl_.get(), TLSEXT_NAMETYPE_host_name);
    return name != nullptr ? name : "";
  }

 private:
  Status handshake(Deadline deadline) {
    while (true) {
      ERR_clear_error();
      const int error = SSL_get_error(ssl_.get(), SSL_do_handshake(ssl_.get()));
      const Status flushed = flush(deadline);
      if (error == SSL_ERROR_NONE) return flushed;
      if (error != SSL_ERROR_WANT_READ) return tls_failure(Code::unavailable, "TLS handshake");
      TRY(flushed);
      if (!TRY(receive(deadline))) return fail(Code::unavailable, "TLS handshake: the connection was closed");
    }
  }

  // Whether the transport had more.
  Result<bool> receive(Deadline deadline) {
    const size_t size = TRY(transport_->read(input_, deadline));
    const std::scoped_lock lock(ssl_mutex_);
    BIO_write(SSL_get_rbio(ssl_.get()), input_.data(), static_cast<int>(size));
    return size > 0;
  }

  Status flush(Deadline deadline) {
    std::string bytes;
    {
      const std::scoped_lock lock(ssl_mutex_);
      BIO* output = SSL_get_wbio(ssl_.get());
      bytes.resize(BIO_ctrl_pending(output));
      BIO_read(output, bytes.data(), static_cast<int>(bytes.size()));
    }
    return transport_->write(bytes, deadline);
  }

  std::unique_ptr<Stream> transport_;
  Owned<SSL, SSL_free> ssl_;
  std::vector<unsigned char> protocols_;
  std::vector<char> input_ = std::vector<char>(kPieceBytes / 2);
  std::mutex write_mutex_;
  std::mutex ssl_mutex_;
};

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
  SSL_CTX_set_alpn_select_cb(context, OpenSslStream::choose_protocol, nullptr);
  return made;
}

Result<std::unique_ptr<TlsStream>> TlsStream::connect(std::unique_ptr<Stream> transport,
                                                      const TlsContext& context, const std::string& host,
                                                      const std::vector<std::string>& protocols,
                                                      Deadline deadline) {
  auto stream = std::make_unique<OpenSslStream>(std::move(transport), context, protocols);
  TRY(stream->connect(host, deadline));
  return stream;
}

Result<std::unique_ptr<TlsStream>> TlsStream::accept(std::unique_ptr<Stream> transport,
                                                     const TlsContext& context,
                                                     const std::vector<std::string>& protocols,
                                                     Deadline deadline) {
  auto stream = std::make_unique<OpenSslStream>(std::move(transport), context, protocols);
  TRY(stream->accept(deadline));
  return stream;
}

}  // namespace space::http
