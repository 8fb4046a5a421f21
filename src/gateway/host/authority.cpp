#include "gateway/host/authority.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "base/ids.h"

namespace space::gateway {
namespace {

constexpr int kAuthorityDays = 20 * 365;
constexpr int kLeafDays = 365;
constexpr int kBackdatedDays = 2;  // For a guest whose clock is behind.

using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Extensions = std::vector<std::pair<int, std::string>>;

Failure openssl_failure(std::string_view doing) {
  ERR_clear_error();
  return fail(Code::internal, "OpenSSL could not ", doing);
}

Bio reading(std::string_view pem) {
  return {BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free};
}

template <typename Write>
std::string written(Write write) {
  const Bio bio(BIO_new(BIO_s_mem()), BIO_free);
  write(bio.get());
  char* data = nullptr;
  const long size = BIO_get_mem_data(bio.get(), &data);
  return {data, static_cast<size_t>(size)};
}

// Self-signed, if there is no issuer.
Result<Certificate> make_certificate(const std::string& name, int days, const Extensions& extensions,
                                     X509* issuer, EVP_PKEY* issuer_key) {
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(EVP_EC_gen("P-256"), EVP_PKEY_free);
  const std::unique_ptr<X509, decltype(&X509_free)> owned(X509_new(), X509_free);
  X509* made = owned.get();
  if (!key || made == nullptr) return openssl_failure("make a key");
  if (issuer == nullptr) std::tie(issuer, issuer_key) = std::pair(made, key.get());

  const uint64_t serial = parse_integer<uint64_t>(to_hex(random_bytes(8)), 16).value_or(0) | 1;
  bool fine =
      X509_set_version(made, X509_VERSION_3) == 1 &&
      ASN1_INTEGER_set_uint64(X509_get_serialNumber(made), serial) == 1 &&
      X509_time_adj_ex(X509_getm_notBefore(made), -kBackdatedDays, 0, nullptr) != nullptr &&
      X509_time_adj_ex(X509_getm_notAfter(made), days, 0, nullptr) != nullptr &&
      X509_NAME_add_entry_by_NID(X509_get_subject_name(made), NID_commonName, MBSTRING_ASC,
                                 reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0) == 1 &&
      X509_set_issuer_name(made, X509_get_subject_name(issuer)) == 1 && X509_set_pubkey(made, key.get()) == 1;
  X509V3_CTX context{};
  X509V3_set_ctx(&context, issuer, made, nullptr, nullptr, 0);
  for (const auto& [nid, value] : extensions) {
    X509_EXTENSION* extension = X509V3_EXT_conf_nid(nullptr, &context, nid, value.c_str());
    fine = fine && extension != nullptr && X509_add_ext(made, extension, -1) == 1;
    X509_EXTENSION_free(extension);
  }
  if (!fine || X509_sign(made, issuer_key, EVP_sha256()) == 0) return openssl_failure("sign a certificate");
  return Certificate{.chain_pem = written([&](BIO* bio) { PEM_write_bio_X509(bio, made); }),
                     .key_pem = written([&](BIO* bio) {
                       PEM_write_bio_PrivateKey(bio, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
                     })};
}

}  // namespace

Result<Certificate> Authority::generate(const std::optional<HostName>& only_below) {
  Extensions extensions{{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                        {NID_key_usage, "critical,keyCertSign,cRLSign"},
                        {NID_subject_key_identifier, "hash"}};
  if (only_below) {
    extensions.emplace_back(NID_name_constraints, concat("critical,permitted;DNS:", only_below->text(),
                                                         ",excluded;IP:0.0.0.0/0.0.0.0,excluded;IP:::/::"));
  }
  return make_certificate(concat("Spaceport ", only_below ? "ports " : "gateway ", to_hex(random_bytes(4))),
                          kAuthorityDays, extensions, nullptr, nullptr);
}

Result<Authority> Authority::load(const Certificate& own) {
  Authority loaded;
  loaded.pem_ = own.chain_pem;
  loaded.certificate_.reset(PEM_read_bio_X509(reading(own.chain_pem).get(), nullptr, nullptr, nullptr),
                            X509_free);
  loaded.key_.reset(PEM_read_bio_PrivateKey(reading(own.key_pem).get(), nullptr, nullptr, nullptr),
                    EVP_PKEY_free);
  if (!loaded.certificate_ || !loaded.key_) return openssl_failure("read the gateway's authority");
  return loaded;
}

Result<Certificate> Authority::issue(const Host& host) const {
  return issue(host, kLeafDays, "serverAuth");
}

Result<Certificate> Authority::issue_to_peer(const Host& host) const {
  return issue(host, kAuthorityDays, "serverAuth,clientAuth");
}

Result<Certificate> Authority::issue(const Host& host, int days, const char* uses) const {
  constexpr size_t kCommonNameBytes = 64;
  const std::string name = to_string(host);
  return make_certificate(
      name.substr(0, kCommonNameBytes), days,
      {{NID_basic_constraints, "critical,CA:FALSE"},
       {NID_key_usage, "critical,digitalSignature"},
       {NID_ext_key_usage, uses},
       {NID_subject_key_identifier, "hash"},
       {NID_authority_key_identifier, "keyid"},
       {NID_subject_alt_name, concat(std::holds_alternative<HostName>(host) ? "DNS:" : "IP:", name)}},
      certificate_.get(), key_.get());
}

Result<Authority> server_authority(db::Database& database, storage::KeyRing& keys, std::string_view name,
                                   const std::optional<HostName>& only_below) {
  const auto generate = [&]() -> Result<std::string> {
    return encode_json(TRY(Authority::generate(only_below)));
  };
  const storage::Secret kept = TRY(keys::server_secret(database, keys, name, generate));
  return Authority::load(TRY(decode_json<Certificate>(kept.reveal())));
}

}  // namespace space::gateway
