// OpenSSL works on memory buffers under a lock, and the transport is read and written outside it, so that a
// reader and a writer never wait for each other.

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <mutex>

#include "http/tls.h"
#include "http/tls_support.h"

namespace space::http {
namespace {

constexpr size_t kPieceBytes = size_t{64} << 10;
constexpr Duration kGoodbyeTime = 5s;

class OpenSslStream final : public TlsStream {
 public:
  OpenSslStream(std::unique_ptr<Stream> transport, const TlsContext& context,
                const std::vector<std::string>& protocols)
      : transport_(std::move(transport)), ssl_(SSL_new(context.native())) {
    if (!ssl_) throw std::bad_alloc();
    SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    SSL_set_app_data(ssl_.get(), &protocols_);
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
  AlpnList protocols_;
  std::vector<char> input_ = std::vector<char>(kPieceBytes / 2);
  std::mutex write_mutex_;
  std::mutex ssl_mutex_;
};

}  // namespace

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
