// Pure functions only: nothing here opens a socket.
#include "gateway/policy/rules.h"

#include "gateway/testing.h"

namespace space::gateway {
namespace {

using namespace space::testing;

Result<Rules> compile(std::string_view text, std::vector<AttachedSecret> secrets = {}) {
  Policy policy = TRY(read_policy(TRY(parse_json(text))));
  return Rules::compile({std::move(policy), std::move(secrets), must(read_profiles())});
}

Rules allowing(std::string_view list, std::string_view more = "") {
  return must(compile(concat(R"({"egress": {"default_action": "deny", "allow": [)", list, ']', more, "}}")));
}

FarEnd at(std::string_view host, uint16_t port = 443, Transport transport = Transport::tcp) {
  return {must(parse_host(host)), port, transport};
}

Opening hello(std::string_view host) {
  return {.protocol = Protocol::tls, .claimed = must(parse_host(host))};
}

RequestFacts request(std::string_view method, std::string_view path, std::string_view host = "a.test") {
  return {at(host), true, std::string(method), RequestPath(path)};
}

TEST(HostName, HasOneSpelling) {
  EXPECT_EQ(host_name("API.Example.Test.").text(), "api.example.test");
  EXPECT_TRUE(host_name("a.b.test").is_below(host_name("b.test")));
  EXPECT_FALSE(host_name("ab.test").is_below(host_name("b.test")));
  EXPECT_FALSE(host_name("b.test").is_below(host_name("b.test")));
}

TEST(HostName, RefusesWhatTwoReadersCouldReadDifferently) {
  using namespace std::string_literals;
  for (const std::string& text :
       {""s, "."s, "a..test"s, "a.test.."s, "evil.test\0.a.test"s, "a%2etest"s, "a。test"s, "a.test/"s,
        "u@a.test"s, "a.test "s, std::string(64, 'a') + ".test"}) {
    EXPECT_FALSE(parse_host(text)) << printable(text);
  }
}

TEST(IpAddress, TakesOnlyStrictSpellings) {
  for (const char* text :
       {"2130706433", "0x7f000001", "0177.0.0.1", "127.1", "127.0.0.0x1", "1.2.3.4.", "::1%lo"}) {
    EXPECT_FALSE(parse_host(text)) << text;
  }
  EXPECT_EQ(ip("::ffff:192.0.2.1"), ip("192.0.2.1"));
  EXPECT_EQ(to_string(must(parse_authority("[2001:DB8::1]:8080"))), "2001:db8::1");
  EXPECT_FALSE(parse_authority("a.test:80:80"));
}

TEST(Cidr, ComparesWholeAndPartBytes) {
  const Cidr range = must(Cidr::parse("172.16.0.0/12"));
  EXPECT_TRUE(range.contains(ip("172.31.255.255")));
  EXPECT_FALSE(range.contains(ip("172.32.0.0")));
  EXPECT_FALSE(must(Cidr::parse("::/0")).contains(ip("192.0.2.1")));
  EXPECT_FALSE(Cidr::parse("10.0.0.0/33"));
}

TEST(Addresses, OnlyThePublicInternetIsOpenByDefault) {
  const Dialer dialer = must(Dialer::make({}));
  for (const char* text : {"0.0.0.0",
                           "10.11.0.1",
                           "100.100.100.200",
                           "127.0.0.1",
                           "168.63.129.16",
                           "169.254.169.254",
                           "169.254.101.2",
                           "172.17.0.1",
                           "192.168.1.1",
                           "224.0.0.1",
                           "240.0.0.1",
                           "255.255.255.255",
                           "::",
                           "::1",
                           "fe80::1",
                           "fd00:ec2::254",
                           "ff02::1",
                           "::ffff:10.0.0.1",
                           "::10.0.0.1",
                           "64:ff9b::a9fe:a9fe",
                           "64:ff9b:1::1",
                           "2002:7f00:1::",
                           "2001:0:4136:e378::1"}) {
    EXPECT_FALSE(dialer.judge_address(ip(text), 80, {}).allowed) << text;
  }
  for (const char* text : {"9.255.255.255", "11.0.0.0", "172.32.0.1", "2600::1", "64:ff9b::b00:1"}) {
    EXPECT_TRUE(dialer.judge_address(ip(text), 80, {}).allowed) << text;
  }
  EXPECT_THAT(dialer.judge_address(ip("11.0.0.1"), 80, {ip("11.0.0.1")}).reason, ::testing::HasSubstr("own"));
}

TEST(Addresses, TheOperatorOpensRangesAndPorts) {
  const Dialer dialer = must(Dialer::make({.egress_open_ranges = "10.1.0.0/16, 10.2.0.5:5432"}));
  EXPECT_TRUE(dialer.judge_address(ip("10.1.2.3"), 22, {}).allowed);
  EXPECT_TRUE(dialer.judge_address(ip("10.2.0.5"), 5432, {}).allowed);
  EXPECT_EQ(dialer.judge_address(ip("10.2.0.5"), 22, {}).rule, "egress_open_ranges");
  EXPECT_THAT(Dialer::make({.egress_open_ranges = "a.test"}), FailsWith(Code::invalid, "egress_open_ranges"));
}

TEST(Policy, NamesWhatIsWrong) {
  const auto entry = [](std::string_view text) {
    return compile(concat(R"({"egress": {"default_action": "deny", "allow": [)", text, "]}}"));
  };
  EXPECT_THAT(entry(R"({"domain": "a.test", "port": 1})"),
              FailsWith(Code::unprocessable, "egress.allow.0.port"));
  EXPECT_THAT(entry(R"({"domain": "a.test", "ip": "192.0.2.1"})"), FailsWith(Code::invalid, "exactly one"));
  EXPECT_THAT(entry(R"({"domain": "*.a.test"})"), FailsWith(Code::invalid, "wildcard_domain"));
  EXPECT_THAT(entry(R"({"wildcard_domain": "*.test"})"), FailsWith(Code::invalid, "two or more labels"));
  EXPECT_THAT(entry(R"({"domain": "a.test", "ports": []})"), FailsWith(Code::invalid, "egress.allow[0]"));
  EXPECT_THAT(entry(R"({"domain": "a.test", "methods": ["get"]})"), FailsWith(Code::invalid, "capitals"));
  EXPECT_THAT(entry(R"({"profile": "pipy"})"), FailsWith(Code::invalid, "pypi"));
  EXPECT_THAT(compile(R"({"egress": {"allow": []}})"), FailsWith(Code::invalid, "default_action"));
  EXPECT_THAT(compile(R"({"header_rules": [{"host": "a.test", "headers": {"Host": "b.test"}}]})"),
              FailsWith(Code::invalid, "cannot be set"));
}

TEST(Policy, IsWrittenAsItWasRead) {
  const char* text =
      R"({"version":"v1","egress":{"default_action":"deny","allow":[{"domain":"a.test"}],"deny":[]}})";
  EXPECT_EQ(json::serialize(write_policy(policy_of(text))), text);
}

TEST(Policy, ReadsShortDestinations) {
  const auto written = [](std::string_view text) {
    Policy policy{.egress = {.allow = {must(parse_destination(text))}}};
    return json::serialize(write_policy(policy).at("egress").at("allow").at(0));
  };
  EXPECT_EQ(written("pypi"), R"({"profile":"pypi"})");
  EXPECT_EQ(written("*.A.test:8443"), R"({"wildcard_domain":"*.a.test","ports":[8443]})");
  EXPECT_EQ(written("udp:192.0.2.0/24:123"), R"({"cidr":"192.0.2.0/24","ports":[123],"protocol":"udp"})");
  EXPECT_EQ(written("2001:db8::1"), R"({"ip":"2001:db8::1"})");
  EXPECT_THAT(parse_destination("https://a.test/"), FailsWith(Code::invalid, "URL"));
}

TEST(Rules, DenyBeatsAllowUnlessThePolicySaysOtherwise) {
  const char* list = R"({"wildcard_domain": "*.a.test"})";
  const Rules rules = allowing(list, R"(, "deny": [{"domain": "x.a.test"}, {"cidr": "11.0.0.0/8"}])");
  EXPECT_EQ(rules.judge(at("y.a.test")).rule, "egress.allow[0]");
  EXPECT_EQ(rules.judge(at("x.a.test")).rule, "egress.deny[0]");
  EXPECT_FALSE(rules.judge(at("a.test")).allowed);
  EXPECT_FALSE(rules.judge_resolved(at("y.a.test"), ip("11.0.0.1")).allowed);
  EXPECT_FALSE(rules.judge_resolved(at("y.a.test"), ip("64:ff9b::b00:1")).allowed);

  const Rules reversed = allowing(list, R"(, "deny": [{"cidr": "0.0.0.0/0"}], "precedence": "allow")");
  EXPECT_TRUE(reversed.judge_resolved(at("y.a.test"), ip("11.0.0.1")).allowed);
  EXPECT_FALSE(reversed.judge(at("11.0.0.1")).allowed);
}

TEST(Rules, UdpNeedsARuleOfItsOwn) {
  EXPECT_FALSE(must(compile("{}")).judge(at("a.test", 443, Transport::udp)).allowed);
  const Rules rules =
      allowing(R"({"domain": "a.test"}, {"domain": "a.test", "protocol": "udp", "ports": [123]})");
  EXPECT_FALSE(rules.judge(at("a.test", 443, Transport::udp)).allowed);
  EXPECT_TRUE(rules.judge(at("a.test", 123, Transport::udp)).allowed);
}

TEST(Rules, ThePresentedNameIsJudgedAndDialled) {
  const Rules rules = allowing(R"({"domain": "a.test"}, {"ip": "11.0.0.1"})");
  EXPECT_EQ(rules.plan(at("11.0.0.2"), hello("a.test")).target, at("a.test"));
  EXPECT_EQ(rules.plan(at("a.test"), hello("a.test")).handling, Handling::inspect);
  EXPECT_EQ(rules.plan(at("a.test"), hello("b.test")).handling, Handling::refuse);
  EXPECT_EQ(rules.plan(at("11.0.0.1"), hello("b.test")).target, at("11.0.0.1"));
}

Rules only_a(std::string_view more) {
  return must(compile(
      concat(R"({"egress": {"default_action": "deny", "allow": [{"domain": "a.test"}]}, )", more, '}')));
}

TEST(Rules, AnAllowListOpensTlsToNamesOnEveryPort) {
  const Rules rules = allowing(R"({"domain": "a.test"}, {"ip": "11.0.0.1"})");
  const Rules off = only_a(R"("tls_interception": "off")");
  const Rules exempt = only_a(R"("tls_interception_exemptions": [{"domain": "a.test", "ports": [5000]}])");
  for (const uint16_t port : {443, 5000}) {
    EXPECT_EQ(rules.plan(at("a.test", port), hello("a.test")).handling, Handling::inspect);
    EXPECT_EQ(rules.plan(at("11.0.0.1", port), hello("b.test")).handling, Handling::pass);
    EXPECT_EQ(off.plan(at("a.test", port), hello("a.test")).handling, Handling::pass);
    EXPECT_EQ(must(compile("{}")).plan(at("a.test", port), hello("a.test")).handling, Handling::pass);
  }
  EXPECT_EQ(exempt.plan(at("a.test"), hello("a.test")).handling, Handling::inspect);
  Opening of_a_browser = hello("a.test");
  of_a_browser.hides_name = true;
  EXPECT_EQ(exempt.plan(at("a.test", 5000), of_a_browser).handling, Handling::pass);

  const Policy closed = policy_of(R"({"egress": {"default_action": "deny"}, "tls_interception": "off"})");
  EXPECT_EQ(write_policy(closed).at("tls_interception"), "off");
}

TEST(Rules, ABuiltInProfileAllowsOnlyDownloads) {
  const Rules rules = allowing(R"({"profile": "github"}, {"profile": "npm"})");
  EXPECT_TRUE(rules.judge(request("GET", "/a/b.git/info/refs", "github.com")).allowed);
  EXPECT_TRUE(rules.judge(request("POST", "/a/b.git/git-upload-pack", "github.com")).allowed);
  EXPECT_TRUE(
      rules.judge(request("POST", "/-/npm/v1/security/advisories/bulk", "registry.npmjs.org")).allowed);
  for (const char* path :
       {"/a/b.git/git-receive-pack", "/a/b/create/main/git-upload-pack", "/gists/../git-upload-pack",
        "/a/b%2fcreate/git-upload-pack", "/gists#/b/git-upload-pack", "/-/npm/v1/security/../x"}) {
    EXPECT_FALSE(rules.judge(request("POST", path, "github.com")).allowed) << path;
  }
  EXPECT_THAT(rules.judge(request("PUT", "/mine", "registry.npmjs.org")).reason,
              ::testing::HasSubstr("only downloads"));

  const RequestFacts push = request("POST", "/a/b.git/git-receive-pack", "github.com");
  EXPECT_TRUE(allowing(R"({"profile": "github"}, {"domain": "github.com"})").judge(push).allowed);
  const char* profile = R"({"egress": {"default_action": "deny", "allow": [{"profile": "github"}]}})";
  const Rules with_secret =
      must(compile(profile, {{"gh", {{.host = "github.com", .header = "Authorization"}}}}));
  EXPECT_EQ(with_secret.judge(push).rule, "secret:gh");
  EXPECT_FALSE(must(compile(R"({"egress": {"default_action": "allow", "deny": [{"profile": "github"}]}})"))
                   .judge(push)
                   .allowed);
}

TEST(Rules, AHiddenOrMissingNameIsNeverPassedOn) {
  const Rules rules = only_a(R"("tls_interception": "off")");
  Opening encrypted = hello("a.test");
  encrypted.hides_name = true;
  EXPECT_EQ(rules.plan(at("a.test"), encrypted).handling, Handling::inspect);
  EXPECT_EQ(rules.plan(at("a.test"), {.protocol = Protocol::tls}).handling, Handling::refuse);
  for (const uint16_t port : {80, 443, 8080, 8443}) {
    EXPECT_EQ(rules.plan(at("a.test", port), {}).handling, Handling::refuse);
  }
  EXPECT_EQ(rules.plan(at("a.test", 22), {}).handling, Handling::pass);
  EXPECT_EQ(must(compile("{}")).plan(at("a.test"), encrypted).handling, Handling::pass);
}

TEST(Rules, APathIsAllowedOnlyIfEveryReadingOfItIs) {
  const Rules rules = allowing(R"({"domain": "a.test", "methods": ["GET"], "path_prefixes": ["/v1/me"]})",
                               R"(, "deny": [{"domain": "a.test", "path_prefixes": ["/v1/me/keys"]}])");
  for (const char* path : {"/v1/me", "/v1/me?x=/../", "/v1/me/a%2fb", "/v1/me/keystone"}) {
    EXPECT_TRUE(rules.judge(request("GET", path)).allowed) << path;
  }
  for (const char* path :
       {"/v1/mean", "/v1/me/../you", "/v1/me/%2e%2E/you", "/v1/me/%252e%252e/you", "/v1/me/..;/you",
        "/v1/me/..\\you", "/v1/me//keys", "/v1/me/./KEYS", "/v1/me/%6beys/1", "/v1/me/keys;x"}) {
    EXPECT_FALSE(rules.judge(request("GET", path)).allowed) << path;
  }
  EXPECT_FALSE(rules.judge(request("POST", "/v1/me")).allowed);
  EXPECT_EQ(rules.plan(at("a.test"), hello("a.test")).handling, Handling::inspect);
  EXPECT_EQ(rules.plan(at("a.test", 22), {}).handling, Handling::refuse);
}

TEST(Rules, ASecretOpensItsHostAndWidensNoRule) {
  const std::vector<AttachedSecret> secrets{{"key", {{.host = "a.test", .header = "Authorization"}}}};
  const Rules closed = must(compile(R"({"egress": {"default_action": "deny"}})", secrets));
  EXPECT_EQ(closed.judge(request("POST", "/")).injections.size(), 1);
  EXPECT_THAT(closed.judge(request("TRACE", "/")).injections, ::testing::IsEmpty());
  EXPECT_FALSE(closed.judge(at("a.test", 80)).allowed);
  RequestFacts plain = request("GET", "/");
  plain.secure = false;
  EXPECT_THAT(closed.judge(plain).injections, ::testing::IsEmpty());

  const Rules narrowed = must(compile(
      R"({"egress": {"default_action": "deny", "allow": [{"domain": "a.test", "methods": ["GET"]}]}})",
      secrets));
  EXPECT_FALSE(narrowed.judge(request("POST", "/")).allowed);
}

TEST(Rules, TheMostExactHeaderRuleWins) {
  const Rules rules = must(compile(R"({"header_rules": [{"host": "*.a.test", "headers": {"X": "wide"}},
      {"host": "*.b.a.test", "headers": {"x": "narrow"}}, {"host": "c.b.a.test", "headers": {"X": "exact"}}]})"));
  for (const auto& [host, value] :
       {std::pair("c.b.a.test", "exact"), {"d.b.a.test", "narrow"}, {"b.a.test", "wide"}}) {
    EXPECT_THAT(rules.judge(request("GET", "/", host)).injections,
                ::testing::ElementsAre(::testing::Field(&Injection::key, value)));
  }
}

TEST(Suggest, GivesTheNarrowestPolicyThatAllowsTheLog) {
  const auto seen = [](const char* method, const char* path) {
    return EgressRecord{
        .protocol = Traffic::https, .host = "a.test", .port = 443, .method = method, .path = path};
  };
  const Policy policy = suggest_policy({seen("GET", "/v1/repos/one"),
                                        seen("POST", "/v1/repos/two/issues"),
                                        {.protocol = Traffic::tls, .host = "b.test", .port = 443},
                                        {.host = "c.test", .port = 22, .verdict = Outcome::refused}});
  EXPECT_EQ(json::serialize(write_policy(policy).at("egress").at("allow")),
            R"([{"domain":"a.test","ports":[443],"methods":["GET","POST"],"path_prefixes":["/v1/repos"]},)"
            R"({"domain":"b.test","ports":[443]}])");
}

TEST(TokenBucket, RefillsAtItsRate) {
  TokenBucket bucket;
  const Deadline start = Steady::now();
  const TokenBucket::Rate rate{.per_second = 2, .burst = 1};
  EXPECT_TRUE(bucket.take(rate, start));
  EXPECT_FALSE(bucket.take(rate, start + 400ms));
  EXPECT_TRUE(bucket.take(rate, start + 600ms));
  EXPECT_EQ(bucket.borrow(4, rate, start + 600ms), 2s);
}

}  // namespace
}  // namespace space::gateway
