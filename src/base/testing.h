// What the unit tests share.
#pragma once

#include <sched.h>

#include <future>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <source_location>
#include <stdexcept>
#include <thread>

#include "base/clock.h"
#include "base/files.h"

namespace space::testing {

// The value of a result. An error ends the test, with its message.
template <typename T>
T must(Result<T> result, const std::source_location& at = std::source_location::current()) {
  if (!result) throw std::runtime_error(concat(at.file_name(), ':', at.line(), ": ", result.error().message));
  return detail::take(result);
}

// EXPECT_THAT(result, FailsWith(Code::invalid, "part of the message"))
MATCHER_P2(FailsWith, code, words, "") {
  if (arg) return false;
  *result_listener << boost::describe::enum_to_string(arg.error().code, "") << ": " << arg.error().message;
  return arg.error().code == code && arg.error().message.contains(words);
}

template <typename Condition>
bool eventually(Condition condition) {
  for (const Deadline deadline = after(30s); !condition(); std::this_thread::sleep_for(5ms)) {
    if (Steady::now() > deadline) return false;
  }
  return true;
}

class TempFolder {
 public:
  TempFolder() {
    std::string name = fs::temp_directory_path() / "space-test-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make a temporary folder");
    path_ = name;
  }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder() { EXPECT_TRUE(remove_tree(path_)); }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

// Runs `body` on a thread that has the namespaces `flags` to itself. Gives false if that is not allowed.
inline bool run_unshared(int flags, const std::function<void()>& body) {
  const auto run = [&] {
    if (::unshare(flags) < 0) return false;
    body();
    return true;
  };
  return std::async(std::launch::async, run).get();
}

}  // namespace space::testing
