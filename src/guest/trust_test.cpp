#include "guest/trust.h"

#include <openssl/pem.h>
#include <openssl/pkcs12.h>

#include "base/digest.h"
#include "base/json.h"
#include "base/limits.h"
#include "base/testing.h"
#include "guest/preload/key_store.h"
#include "guest/preload/places.h"
#include "guest/settings.h"

namespace space::guest {
namespace {

using namespace space::testing;
using ::testing::HasSubstr;

// Padding in base64 depends on the size, which the name sets.
std::string new_certificate(const std::string& name) {
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"), EVP_PKEY_free);
  const std::unique_ptr<X509, decltype(&X509_free)> made(X509_new(), X509_free);
  X509_NAME_add_entry_by_NID(X509_get_subject_name(made.get()), NID_commonName, MBSTRING_ASC,
                             reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1, 0);
  X509_gmtime_adj(X509_getm_notBefore(made.get()), 0);
  X509_gmtime_adj(X509_getm_notAfter(made.get()), 0);
  X509_set_pubkey(made.get(), key.get());
  X509_sign(made.get(), key.get(), nullptr);
  std::string der(i2d_X509(made.get(), nullptr), '\0');
  auto* end = reinterpret_cast<unsigned char*>(der.data());
  i2d_X509(made.get(), &end);
  return der;
}

std::string pem_of(const std::string& der) {
  return concat("-----BEGIN CERTIFICATE-----\r\n", to_base64(der), "\r\n-----END CERTIFICATE-----\n");
}

class Trusting : public ::testing::Test {
 protected:
  fs::path at(std::string_view path) const { return root.path() / path.substr(1); }
  std::string text_at(std::string_view path) const { return read_setting(at(path)); }

  TempFolder root;
  const std::string first = new_certificate("a");
  const std::string second = new_certificate("bb");
  const std::string third = new_certificate("ccc");
};

TEST_F(Trusting, KeepsTheImagesOwnAuthoritiesAndReplacesTheHosts) {
  must(overwrite(at("/etc/pki/tls/certs/ca-bundle.crt"), "the image's\n"));
  must(make_folder(at("/etc/pki/ca-trust/source/anchors")));
  must(overwrite(at("/etc/environment"), "PIP_CERT=mine"));
  Trust(root.path()).adopt(pem_of(first));
  Trust rebooted(root.path());
  rebooted.adopt(pem_of(second));

  EXPECT_EQ(text_at(rebooted.variables().at("SSL_CERT_FILE")), "the image's\n\n" + pem_of(second));
  EXPECT_THAT(text_at("/etc/pki/ca-trust/source/anchors/spaceport.crt"), HasSubstr(pem_of(second)));
  EXPECT_THAT(text_at("/etc/environment"), ::testing::StartsWith("PIP_CERT=mine\n"));
  EXPECT_EQ(std::ranges::count(text_at("/etc/environment"), '\n'), rebooted.variables().size());
}

TEST_F(Trusting, GivesEachCertificateInEachForm) {
  Trust(root.path()).adopt(concat(pem_of(first), "a comment\n", pem_of(second), pem_of(third)));
  EXPECT_EQ(text_at(kAddedDer), first + second + third);
  EXPECT_EQ(must(parse_json(text_at("/etc/chromium/policies/managed/spaceport.json"))).at("CACertificates"),
            to_json(std::vector{to_base64(first), to_base64(second), to_base64(third)}));
}

TEST_F(Trusting, PreloadsOnlyWhileAskedTo) {
  const char* list = "/etc/ld.so.preload";
  Trust trust(root.path());
  trust.adopt(pem_of(first));
  trust.set_preloaded(true);
  EXPECT_THAT(text_at(trim(text_at(list))), ::testing::StartsWith("\177ELF"));
  EXPECT_FALSE(trust.variables().contains("LD_PRELOAD"));
  must(overwrite(at("/lib/ld-musl-x86_64.so.1"), ""));
  EXPECT_EQ(trust.variables().at("LD_PRELOAD") + '\n', text_at(list));
  Trust(root.path()).set_preloaded(false);
  EXPECT_FALSE(fs::exists(at(list)));

  must(overwrite(at(list), "/lib/mine.so"));
  for (const bool wanted : {false, true, false}) trust.set_preloaded(wanted);
  EXPECT_EQ(text_at(list), "/lib/mine.so\n");
}

TEST_F(Trusting, ARepeatedGreetingWritesNothing) {
  Trust trust(root.path());
  for (const bool is_first : {true, false}) {
    trust.adopt(pem_of(first));
    trust.set_preloaded(true);
    EXPECT_EQ(fs::remove_all(at("/etc")) > 0, is_first);
  }
}

TEST_F(Trusting, AJavaStoreHoldsWhatItWasGivenAndCanBeReadAgain) {
  std::string room(kMiB, '\0');
  TrustStore store(room);
  std::string many;  // Past 64 KiB, where lengths take three bytes.
  for (int i = 0; i < 400; ++i) many += "0\x82 an alias" + first;
  EXPECT_EQ(store.add_all(many + second.substr(0, 90)), 400);
  EXPECT_EQ(store.add_all(third), 1);
  const std::string made(store.finish());

  const auto* start = reinterpret_cast<const unsigned char*>(made.data());
  const std::unique_ptr<PKCS12, decltype(&PKCS12_free)> parsed(d2i_PKCS12(nullptr, &start, std::ssize(made)),
                                                               PKCS12_free);
  STACK_OF(X509)* certificates = nullptr;
  ASSERT_EQ(PKCS12_parse(parsed.get(), nullptr, nullptr, nullptr, &certificates), 1);
  EXPECT_EQ(sk_X509_num(certificates), 401);
  sk_X509_pop_free(certificates, X509_free);

  TrustStore cramped({room.data(), 1000});
  EXPECT_EQ(cramped.add_all(made), 401);
  EXPECT_EQ(cramped.finish(), "");
}

}  // namespace
}  // namespace space::guest
