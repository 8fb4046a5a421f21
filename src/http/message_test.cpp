#include "http/message.h"

#include "base/testing.h"
#include "http/client.h"
#include "http/router.h"
#include "http/sse.h"

namespace space::http {
namespace {

using ::testing::ElementsAre;
using testing::FailsWith;
using testing::must;
using ::testing::Pair;

TEST(Headers, IgnoreCaseAndFindTokens) {
  Headers headers{{"Prefer", "respond-async, WAIT=10"}, {"accept", "text/event-stream; q=1"}};
  EXPECT_TRUE(headers.has_token("prefer", "wait"));
  EXPECT_TRUE(headers.has_token("Accept", "text/event-stream"));
  EXPECT_FALSE(headers.has_token("Accept", "text"));
  headers.set("ACCEPT", "x");
  EXPECT_EQ(headers.get("Accept"), "x");
}

TEST(Target, IsReadAsBrowsersSendIt) {
  RequestHead request{.target = "/a%2Fb?x=1+2%2B&list[]=a|b&flag&odd=100%"};
  must(read_target(request));
  EXPECT_EQ(request.path, "/a%2Fb");
  EXPECT_THAT(request.query,
              ElementsAre(Pair("flag", ""), Pair("list[]", "a|b"), Pair("odd", "100%"), Pair("x", "1 2+")));
  EXPECT_EQ(percent_encode("a b/+é"), "a%20b%2F%2B%C3%A9");
}

TEST(Url, NamesItsEndpoint) {
  const Url url = must(Url::parse("https://[::1]/api?x=1"));
  EXPECT_EQ(url.endpoint.to_string(), "[::1]:443");
  EXPECT_EQ(url.target, "/api?x=1");
  for (const char* bad : {"localhost:8080", "ftp://host", "http://", "http://host:99999"}) {
    EXPECT_THAT(Url::parse(bad), FailsWith(Code::invalid, bad));
  }
}

TEST(Router, TellsActionsFromNames) {
  Router<int> router;
  router.add("POST", "/s/{id}:pause", 1);
  router.add("GET", "/s/{id}", 2);
  router.add("*", "/s/{id}/proxy/{rest...}", 3);
  EXPECT_THAT(router.find("POST", "/s/a:pause").parameters, ElementsAre(Pair("id", "a")));
  EXPECT_THAT(router.find("HEAD", "/s/base:v1+%20").parameters, ElementsAre(Pair("id", "base:v1+ ")));
  EXPECT_THAT(router.find("PUT", "/s/a/proxy/b%20/c").parameters,
              ElementsAre(Pair("id", "a"), Pair("rest", "b%20/c")));
  EXPECT_THAT(router.find("PUT", "/s/a").other_methods, ElementsAre("GET"));
  for (const char* path : {"/s/", "/s/a/b", "/s/%zz", "/s"})
    EXPECT_EQ(router.find("GET", path).route, nullptr);
}

TEST(Events, SurviveAnyCutAndAnyData) {
  const std::string text =
      concat(format_event("out", "a\n\nevent: forged\rb", 7), kEventKeepAlive, "data:x\r\n\r\n");
  for (size_t cut = 0; cut < text.size(); ++cut) {
    EventParser parser;
    std::vector<Event> events = must(parser.feed(text.substr(0, cut)));
    std::ranges::move(must(parser.feed(text.substr(cut))), std::back_inserter(events));
    EXPECT_THAT(events, ElementsAre(Event{.type = "out", .data = "a\n\nevent: forged\nb", .id = "7"},
                                    Event{.data = "x"}));
  }
}

}  // namespace
}  // namespace space::http
