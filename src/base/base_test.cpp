#include "base/digest.h"
#include "base/ids.h"
#include "base/json.h"
#include "base/socket.h"
#include "base/subprocess.h"
#include "base/tasks.h"
#include "base/testing.h"
#include "base/undo.h"

namespace space {
namespace {

using testing::eventually;
using testing::FailsWith;
using testing::must;

TEST(Text, ForeignBytesStayText) {
  EXPECT_EQ(to_valid_utf8("a\xff\xe2\x82z€"), "a\uFFFD\uFFFD\uFFFDz€");
  EXPECT_EQ(printable("\x1b[2J\n\u009bé"), "\\x1b[2J\\x0a\\x9bé");
}

TEST(Tasks, AreAwaitedUntilTheirThreadsAreGone) {
  std::atomic<int> gone = 0;
  Tasks tasks;
  for (int slowness = 4; slowness > 0; --slowness) {
    must(tasks.spawn([&gone, slowness] {
      thread_local const Undo at_thread_exit([&gone, slowness] {
        std::this_thread::sleep_for(slowness * 20ms);
        ++gone;
      });
    }));
  }
  EXPECT_TRUE(tasks.wait());
  EXPECT_EQ(gone, 4);
}

TEST(Tasks, DoNotQueueBehindAThreadThatIsSlowToExit) {
  std::atomic<bool> may_exit = false;
  std::atomic<int> gone = 0;
  Tasks tasks;
  const Undo release([&] {
    may_exit = true;
    may_exit.notify_all();
  });
  must(tasks.spawn([&] { thread_local const Undo at_thread_exit([&] { may_exit.wait(false); }); }));
  ASSERT_TRUE(eventually([&] { return tasks.running() == 0; }));
  for (int i = 0; i < 4; ++i)
    must(tasks.spawn([&] { thread_local const Undo at_thread_exit([&] { ++gone; }); }));
  // The other one is joining the slow thread, and still counts.
  EXPECT_TRUE(eventually([&] { return gone == 3 && tasks.running() == 1; }));
}

TEST(Clock, ReadsDurations) {
  EXPECT_EQ(must(parse_duration("1.1s")), 1100ms);
  EXPECT_EQ(must(parse_duration("0.0001s")), 1ms);
  EXPECT_EQ(must(parse_duration("2d")), 48h);
  for (const char* bad : {"", "s", "5", "0s", "-1s", "1e3s", ".5s", "1234567890s", "5 s", "5ms", "infs"}) {
    EXPECT_THAT(parse_duration(bad), FailsWith(Code::invalid, "not a duration")) << bad;
  }
  EXPECT_EQ(format_duration(6h), "21600s");
  EXPECT_EQ(format_duration(250ms), "0.25s");
}

TEST(Clock, ReadsTimesInAnyZone) {
  EXPECT_EQ(to_rfc3339(must(parse_rfc3339("2030-01-31T12:00:00.25+02:00"))), "2030-01-31T10:00:00.250Z");
  EXPECT_THAT(parse_rfc3339("2030-01-31"), FailsWith(Code::invalid, "not a time"));
  EXPECT_THAT(parse_rfc3339("2030-02-29T00:00:00Z"), FailsWith(Code::invalid, "not a time"));
  EXPECT_EQ(to_rfc3339(must(parse_rfc3339("2028-02-29T00:00:00Z"))), "2028-02-29T00:00:00.000Z");
}

TEST(Ids, SortByAge) {
  std::string last;
  for (int i = 0; i < 10000; ++i) {
    const std::string id = new_id("sbx_");
    ASSERT_TRUE(is_id("sbx_", id));
    ASSERT_LT(last, id);
    last = id;
  }
  EXPECT_FALSE(is_id("op_", last));
  EXPECT_FALSE(is_id("sbx_", last + "/.."));
}

TEST(Base64, RoundTripsAndRefusesDamage) {
  for (const char* bytes : {"", "a", "ab", "abc"}) EXPECT_EQ(must(from_base64(to_base64(bytes))), bytes);
  for (const char* bad : {"a", "a=bc", "====", "YQ=", "YW*j", "    YWJj"})
    EXPECT_FALSE(from_base64(bad)) << bad;
}

struct Inner {
  uint8_t small = 7;
};
BOOST_DESCRIBE_STRUCT(Inner, (), (small))
struct Outer {
  std::vector<Inner> list;
  std::optional<Duration> wait;
};
BOOST_DESCRIBE_STRUCT(Outer, (), (list, wait))

TEST(Json, KeepsDefaultsAndIgnoresStrangers) {
  EXPECT_EQ(encode_json(must(decode_json<Outer>(R"({"list":[{"new":1}],"wait":5})"))),
            R"({"list":[{"small":7}],"wait":5})");
}

TEST(Json, NamesWhatIsWrong) {
  EXPECT_THAT(decode_json<Outer>(R"({"list":[{},{"small":256}]})"),
              FailsWith(Code::unprocessable, "list.1.small: expected a whole number"));
  EXPECT_THAT(parse_json(std::string(1000, '[')), FailsWith(Code::invalid, "nested"));
}

TEST(Socket, TimesOutAndStaysUsable) {
  Listener listener = must(Listener::bind({"127.0.0.1", 0}));
  EXPECT_THAT(Listener::bind(listener.endpoint()), FailsWith(Code::conflict, "in use"));
  Socket client = must(Socket::connect(listener.endpoint(), after(5s)));
  Socket server = must(listener.accept());
  std::string buffer(2, '\0');
  EXPECT_THAT(server.read(buffer, after(1ms)), FailsWith(Code::timed_out, ""));
  must(client.write("hi", kNever));
  must(read_exactly(server, buffer, after(5s)));
  EXPECT_EQ(buffer, "hi");
}

TEST(Files, ReplaceLeavesOnlyTheFile) {
  const testing::TempFolder folder;
  must(replace_file(folder.path() / "a", "four"));
  EXPECT_THAT(must(list_folder(folder.path())), ::testing::ElementsAre("a"));
  EXPECT_THAT(read_file(folder.path() / "a", 3), FailsWith(Code::too_large, "3 bytes"));
}

TEST(Subprocess, PassesOnALastLineThatHasNoEnd) {
  std::vector<std::string> lines;
  must(run_program({"printf", "one\ntwo"}, [&](std::string_view line) { lines.emplace_back(line); }));
  EXPECT_THAT(lines, ::testing::ElementsAre("one", "two"));
}

TEST(Subprocess, QuotesTheLastWordsOfAFailure) {
  EXPECT_EQ(must(run_program({"echo", "$HOME"})), "$HOME\n");
  EXPECT_THAT(run_program({"sh", "-c", "echo why >&2; exit 3"}), FailsWith(Code::internal, "why"));
}

}  // namespace
}  // namespace space
