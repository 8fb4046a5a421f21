#include "runtime/firecracker/release.h"

#include <sys/stat.h>

#include <array>
#include <atomic>
#include <mutex>
#include <thread>

#include "base/digest.h"
#include "base/socket.h"
#include "base/subprocess.h"
#include "base/testing.h"

namespace space::runtime::firecracker {
namespace {

using testing::FailsWith;
using testing::must;

std::string reply(std::string_view status, std::string_view body, std::string_view headers = "") {
  return concat("HTTP/1.1 ", status, "\r\nConnection: close\r\n", headers, "Content-Length: ", body.size(),
                "\r\n\r\n", body);
}

// Redirects /release.tgz, as the real host does, and answers the next request with the bytes it was given.
class ReleaseServer {
 public:
  ReleaseServer() = default;
  ~ReleaseServer() { listener_.stop(); }

  std::string url() const { return concat("http://", listener_.endpoint().to_string(), "/release.tgz"); }
  int downloads() const { return downloads_; }
  void answer_with(std::string bytes) {
    const std::scoped_lock held(mutex_);
    answer_ = std::move(bytes);
  }

 private:
  Status answer(Socket& client) {
    std::string request;
    while (!request.ends_with("\r\n\r\n")) {
      std::array<char, 1> next{};
      TRY(read_exactly(client, next, after(60s)));
      request += next[0];
    }
    if (request.starts_with("GET /release.tgz ")) {
      return client.write(reply("302 Found", "", "Location: /stored\r\n"), after(60s));
    }
    ++downloads_;
    const std::scoped_lock held(mutex_);
    return client.write(answer_, after(60s));
  }

  Listener listener_ = must(Listener::bind({.host = "127.0.0.1"}));
  std::mutex mutex_;
  std::string answer_;
  std::atomic<int> downloads_ = 0;
  std::jthread thread_{[this] {
    while (Result<Socket> client = listener_.accept()) std::ignore = answer(*client);
  }};
};

class FirecrackerReleaseTest : public ::testing::Test {
 protected:
  void SetUp() override {
    ::setenv("PATH", (folder_.path() / "bin").c_str(), 1);
    ::setenv("no_proxy", "127.0.0.1", 1);
    if (find_program("firecracker"))
      GTEST_SKIP() << "a firecracker in the system's folders would be found first";
    write_program("release-v1.16.1-x86_64/firecracker-v1.16.1-x86_64", "1.16.1");
    must(run_program({"/usr/bin/env", "PATH=/usr/bin", "tar", "-czf", folder_.path() / "release.tgz", "-C",
                      folder_.path(), "release-v1.16.1-x86_64"}));
    archive_ = must(read_file(folder_.path() / "release.tgz"));
    server_.answer_with(reply("200 OK", archive_));
    search_.release = {.version = "1.16.1", .url = server_.url(), .sha256 = to_hex(sha256(archive_))};
  }
  void TearDown() override { ::setenv("PATH", old_path_.c_str(), 1); }

  fs::path write_program(const fs::path& name, std::string_view version) const {
    fs::path path = folder_.path() / name;
    must(make_folder(path.parent_path()));
    must(write_file(path, concat("#!/bin/sh\necho 'Firecracker v", version, "'\n"), 0755));
    return path;
  }

  Result<fs::path> get() const {
    return find_or_fetch_firecracker(search_, [](std::string_view) {});
  }

  const std::string old_path_ = std::getenv("PATH");
  const testing::TempFolder folder_;
  ReleaseServer server_;
  std::string archive_;
  FirecrackerSearch search_{.cache_dir = folder_.path() / "cache"};
};

TEST_F(FirecrackerReleaseTest, DownloadsOnceAndKeepsItByVersion) {
  EXPECT_THAT(find_firecracker(search_), FailsWith(Code::not_found, "not installed"));
  EXPECT_EQ(server_.downloads(), 0);

  const fs::path program = must(get());
  EXPECT_EQ(program, search_.cache_dir / "firecracker/1.16.1/firecracker");
  EXPECT_EQ(must(run_program({program})), "Firecracker v1.16.1\n");
  EXPECT_EQ(must(get()), program);
  EXPECT_EQ(must(find_firecracker(search_)), program);
  EXPECT_EQ(server_.downloads(), 1);
}

TEST_F(FirecrackerReleaseTest, KeepsNothingOfABadDownloadAndTriesAgain) {
  server_.answer_with(reply("200 OK", concat(archive_, "x")));
  EXPECT_THAT(get(), FailsWith(Code::corrupt, "SHA-256"));
  server_.answer_with(reply("404 Not Found", "no"));
  EXPECT_THAT(get(), FailsWith(Code::unavailable, "404"));
  const std::string whole = reply("200 OK", archive_);
  server_.answer_with(whole.substr(0, whole.size() - 10));
  EXPECT_THAT(get(), FailsWith(Code::unavailable, server_.url()));
  server_.answer_with(reply("200 OK", std::string(size_t{65} << 20, 'x')));
  EXPECT_THAT(get(), FailsWith(Code::too_large, "67108864 bytes"));
  EXPECT_THAT(must(list_folder(search_.cache_dir / "firecracker")), ::testing::ElementsAre("lock"));

  server_.answer_with(whole);
  EXPECT_TRUE(get());
}

TEST_F(FirecrackerReleaseTest, PrefersTheSettingAndThenPath) {
  const fs::path on_path = write_program("bin/firecracker", "1.16.1");
  EXPECT_EQ(must(get()), on_path);
  search_.setting = write_program("mine", "1.16.1");
  EXPECT_EQ(must(get()), search_.setting);
  EXPECT_EQ(server_.downloads(), 0);
}

TEST_F(FirecrackerReleaseTest, PassesOverAnUnsupportedVersionOnPath) {
  write_program("bin/firecracker", "1.1.6");
  EXPECT_EQ(must(get()), search_.cache_dir / "firecracker/1.16.1/firecracker");
}

TEST_F(FirecrackerReleaseTest, NeverReplacesWhatTheSettingNames) {
  search_.setting = write_program("mine", "1.1.6");
  EXPECT_THAT(get(), FailsWith(Code::failed_precondition, "1.1.6"));
  search_.setting = folder_.path() / "absent";
  EXPECT_THAT(get(), FailsWith(Code::invalid, "absent"));
  EXPECT_EQ(server_.downloads(), 0);
}

}  // namespace
}  // namespace space::runtime::firecracker
