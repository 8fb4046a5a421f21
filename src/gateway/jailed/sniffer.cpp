#include "gateway/jailed/sniffer.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>

#include "gateway/limits.h"

namespace space::gateway {
namespace {

constexpr std::string_view kHandshakeRecord = "\x16\x03";
constexpr size_t kLongestMethod = 24;

std::optional<std::string_view> extension(SSL* ssl, unsigned type) {
  const unsigned char* data = nullptr;
  size_t size = 0;
  if (SSL_client_hello_get0_ext(ssl, type, &data, &size) != 1) return std::nullopt;
  return std::string_view(reinterpret_cast<const char*>(data), size);
}

// Cuts a value off the front of `from`, after its length of `length_bytes` bytes.
std::optional<std::string_view> take_vector(std::string_view& from, size_t length_bytes) {
  if (from.size() < length_bytes) return std::nullopt;
  size_t size = 0;
  for (const char c : from.substr(0, length_bytes)) size = size << 8 | static_cast<uint8_t>(c);
  if (from.size() - length_bytes < size) return std::nullopt;
  const std::string_view value = from.substr(length_bytes, size);
  from.remove_prefix(length_bytes + size);
  return value;
}

Names protocol_names(std::string_view data) {
  std::string_view list = take_vector(data, 2).value_or("");
  Names names;
  while (const auto name = take_vector(list, 1)) names.emplace_back(*name);
  return names;
}

std::optional<Host> only_host_header(std::string_view head) {
  std::vector<std::string_view> values;
  for (const std::string_view line : split(head, '\n')) {
    if (to_lower(line.substr(0, 5)) == "host:") values.push_back(trim(line.substr(5)));
  }
  Result<Host> host = parse_authority(values.size() == 1 ? values.front() : "");
  if (!host) return std::nullopt;
  return std::move(*host);
}

// Whether an unfinished line could still become "METHOD target HTTP/1.1".
bool could_be_request_line(std::string_view line) {
  const std::string_view method = line.substr(0, line.substr(0, kLongestMethod + 1).find(' '));
  return !method.empty() && method.size() <= kLongestMethod &&
         std::ranges::all_of(method, [](char c) { return (c >= 'A' && c <= 'Z') || c == '-'; });
}

}  // namespace

// With two names, the gateway and the server could each choose another.
std::optional<Host> only_server_name(std::string_view data) {
  std::string_view list = take_vector(data, 2).value_or("");
  if (!data.empty() || !list.starts_with('\0')) return std::nullopt;
  list.remove_prefix(1);
  Result<Host> host = parse_host(take_vector(list, 2).value_or(""));
  if (!host || !list.empty()) return std::nullopt;
  return std::move(*host);
}

// OpenSSL puts the records together, and is stopped as soon as it has the whole hello.
class Sniffer::HelloReader {
 public:
  HelloReader() : ssl_(SSL_new(context()), SSL_free) {
    if (!ssl_) throw std::bad_alloc();
    SSL_set_bio(ssl_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_null()));
    SSL_set_app_data(ssl_.get(), &opening_);
  }

  std::optional<Opening> feed(std::string_view bytes) {
    BIO_write(SSL_get_rbio(ssl_.get()), bytes.data(), static_cast<int>(bytes.size()));
    const bool unfinished = SSL_get_error(ssl_.get(), SSL_accept(ssl_.get())) == SSL_ERROR_WANT_READ;
    ERR_clear_error();
    if (unfinished) return std::nullopt;
    return opening_;
  }

 private:
  static SSL_CTX* context() {
    static SSL_CTX* const shared = [] {
      SSL_CTX* made = SSL_CTX_new(TLS_server_method());
      if (made == nullptr) throw std::bad_alloc();
      SSL_CTX_set_client_hello_cb(made, on_hello, nullptr);
      // OpenSSL shows only the extensions that it has been told of.
      for (const unsigned type : kEncryptedNameExtensions) {
        SSL_CTX_add_custom_ext(made, type, SSL_EXT_CLIENT_HELLO, nullptr, nullptr, nullptr, nullptr, nullptr);
      }
      return made;
    }();
    return shared;
  }

  static int on_hello(SSL* ssl, int* /*alert*/, void* /*argument*/) {
    auto& opening = *static_cast<Opening*>(SSL_get_app_data(ssl));
    opening.claimed = only_server_name(extension(ssl, TLSEXT_TYPE_server_name).value_or(""));
    opening.alpn =
        protocol_names(extension(ssl, TLSEXT_TYPE_application_layer_protocol_negotiation).value_or(""));
    opening.hides_name = std::ranges::any_of(kEncryptedNameExtensions,
                                             [&](unsigned type) { return extension(ssl, type).has_value(); });
    return SSL_CLIENT_HELLO_RETRY;
  }

  Opening opening_{.protocol = Protocol::tls};
  std::unique_ptr<SSL, decltype(&SSL_free)> ssl_;
};

Sniffer::Sniffer() = default;
Sniffer::~Sniffer() = default;

std::optional<Opening> Sniffer::feed(std::string_view bytes) {
  size_t fresh_from = seen_.size();
  seen_ += bytes;
  if (seen_.size() < kHandshakeRecord.size() && kHandshakeRecord.starts_with(seen_)) return std::nullopt;
  if (!hello_ && seen_.starts_with(kHandshakeRecord)) {
    protocol_ = Protocol::tls;
    hello_ = std::make_unique<HelloReader>();
    fresh_from = 0;
  }
  std::optional<Opening> opening =
      hello_ ? hello_->feed(std::string_view(seen_).substr(fresh_from)) : read_request(fresh_from);
  if (!opening && seen_.size() >= limits::kOpeningBytes) return give_up();
  return opening;
}

std::optional<Opening> Sniffer::read_request(size_t fresh_from) {
  const std::string_view seen = seen_;
  if (protocol_ == Protocol::other) {
    if (!could_be_request_line(seen)) return Opening{};
    const size_t line_end = seen.find('\n', fresh_from);
    if (line_end == std::string_view::npos) return std::nullopt;
    const std::string_view line = trim(seen.substr(0, line_end));
    if (line == "PRI * HTTP/2.0") return Opening{.protocol = Protocol::http2};
    if (!line.ends_with(" HTTP/1.1") && !line.ends_with(" HTTP/1.0")) return Opening{};
    protocol_ = Protocol::http1;
  }
  const size_t from = fresh_from - std::min<size_t>(fresh_from, 2);
  const size_t head_end = std::min(seen.find("\n\r\n", from), seen.find("\n\n", from));
  if (head_end == std::string_view::npos) return std::nullopt;
  return Opening{.protocol = Protocol::http1, .claimed = only_host_header(seen.substr(0, head_end))};
}

Opening Sniffer::give_up() const {
  return {.protocol = protocol_};
}

}  // namespace space::gateway
