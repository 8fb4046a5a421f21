#include "http/tls.h"

#include <future>

#include "base/ids.h"
#include "base/subprocess.h"
#include "http/testing.h"

namespace space::http {
namespace {

using testing::FailsWith;
using testing::must;

class Tls : public ::testing::Test {
 protected:
  using Side = Result<std::unique_ptr<TlsStream>>;

  Tls() {
    const fs::path key = folder_.path() / "key";
    const fs::path certificate = folder_.path() / "certificate";
    must(run_program({"openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test",
                      "-addext", "subjectAltName=DNS:box.test", "-keyout", key, "-out", certificate}));
    certificate_ = must(read_file(certificate));
    context_ = must(TlsContext::server(certificate_, must(read_file(key))));
  }

  std::pair<Side, Side> shake_hands(const std::string& host, std::string_view authorities) {
    auto ends = must(Socket::pair());
    auto server = std::async(std::launch::async, [&] {
      return TlsStream::accept(std::make_unique<Socket>(std::move(ends.first)), context_, {"h2", "http/1.1"},
                               after(30s));
    });
    Side client = TlsStream::connect(std::make_unique<Socket>(std::move(ends.second)),
                                     must(TlsContext::client(authorities)), host, {"http/1.1"}, after(30s));
    return {std::move(client), server.get()};
  }

  const std::string& certificate() const { return certificate_; }

  void serve_only(const std::string& name) {
    context_ =
        must(TlsContext::server([name, named = context_](std::string_view asked) -> Result<TlsContext> {
          if (asked != name) return fail(Code::not_found, "no such name");
          return named;
        }));
  }

 private:
  testing::TempFolder folder_;
  std::string certificate_;
  TlsContext context_;
};

TEST_F(Tls, CarriesBytesBothWaysAtOnce) {
  auto sides = shake_hands("box.test", certificate());
  const auto client = must(std::move(sides.first));
  const auto server = must(std::move(sides.second));
  EXPECT_EQ(client->protocol(), "http/1.1");
  EXPECT_EQ(server->protocol(), "http/1.1");

  const std::string bytes = random_bytes(2 * kMiB);
  const auto send = [&](Stream* stream) {
    EXPECT_TRUE(stream->write(bytes, after(30s)));
    stream->close_write();
  };
  const std::jthread up(send, client.get());
  const std::jthread down(send, server.get());
  EXPECT_TRUE(testing::read_to_end(*client) == bytes);
  EXPECT_TRUE(testing::read_to_end(*server) == bytes);
}

TEST_F(Tls, AServerChoosesItsCertificateByTheNameAskedFor) {
  serve_only("box.test");
  EXPECT_TRUE(shake_hands("box.test", certificate()).first);
  EXPECT_FALSE(shake_hands("other.test", certificate()).second);
}

TEST_F(Tls, RefusesABundleWithADamagedCertificate) {
  EXPECT_TRUE(TlsContext::client(concat(certificate(), "# A note.\n", certificate(), "\nAnother.")));
  EXPECT_THAT(TlsContext::client(certificate() + certificate().substr(0, 200)),
              FailsWith(Code::invalid, "PEM certificate"));
}

TEST_F(Tls, RefusesAWrongNameOrAnUnknownAuthority) {
  EXPECT_THAT(shake_hands("other.test", certificate()).first, FailsWith(Code::forbidden, "mismatch"));
  EXPECT_THAT(shake_hands("127.0.0.1", certificate()).first, FailsWith(Code::forbidden, "mismatch"));
  EXPECT_THAT(shake_hands("box.test", "").first, FailsWith(Code::forbidden, "self-signed"));
}

}  // namespace
}  // namespace space::http
