// A real PostgreSQL server for unit tests, reached by a socket in a folder of its own.
#pragma once

#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "base/subprocess.h"
#include "base/testing.h"
#include "db/database.h"

namespace space::testing {

class PostgresServer {
 public:
  // The tests share one.
  static PostgresServer& shared() {
    static PostgresServer server;
    return server;
  }

  PostgresServer(const PostgresServer&) = delete;
  PostgresServer& operator=(const PostgresServer&) = delete;
  ~PostgresServer() { crash(); }

  // Of a new, empty database.
  std::string new_url() {
    const std::string name = concat("test", ++databases_);
    must(run_program({programs_ / "createdb", "--host", folder_.path(), "--username=postgres", name}));
    return concat("postgresql://postgres@/", name, "?host=", folder_.path());
  }

  void start() {
    // Its default for commits is one that Database must override.
    std::vector<std::string> words = as_its_user(
        "postgres",
        {"-F", "-h", "", "-k", folder_.path(), "--synchronous_commit=off", "--log_min_messages=panic"});
    std::vector<char*> argv;
    argv.reserve(words.size() + 1);
    for (std::string& word : words) argv.push_back(word.data());
    argv.push_back(nullptr);
    if (::posix_spawnp(&pid_, argv[0], nullptr, nullptr, argv.data(), environ) != 0)
      throw std::runtime_error("cannot start PostgreSQL");
    while (!run_program({programs_ / "pg_isready", "--host", folder_.path()})) {
      if (::waitpid(pid_, nullptr, WNOHANG) != 0) throw std::runtime_error("PostgreSQL did not start");
      std::this_thread::sleep_for(20ms);
    }
  }

  void crash() const {
    ::kill(pid_, SIGQUIT);
    ::waitpid(pid_, nullptr, 0);
  }

  pid_t pid() const { return pid_; }

 private:
  PostgresServer() {
    // Debian keeps them off PATH.
    const fs::path versions = "/usr/lib/postgresql";
    for (const std::string& version : must(list_folder(versions))) {
      if (path_exists(versions / version / "bin/initdb")) programs_ = versions / version / "bin";
    }
    if (::geteuid() == 0) must(run_program({"chown", "postgres", folder_.path()}));
    // It sorts by a language's rules, as most servers do.
    must(run_program(
        as_its_user("initdb", {"--no-sync", "--username=postgres", "--auth=trust", "--encoding=UTF8",
                               "--locale=C", "--locale-provider=icu", "--icu-locale=en"})));
    start();
  }

  // It refuses to run as root.
  std::vector<std::string> as_its_user(const std::string& program,
                                       const std::vector<std::string>& options) const {
    std::vector<std::string> words{"setpriv", "--pdeathsig=QUIT"};
    if (::geteuid() == 0)
      words.insert(words.end(), {"--reuid=postgres", "--regid=postgres", "--clear-groups"});
    words.insert(words.end(), {"env", "--chdir=/", programs_ / program, "-D", folder_.path() / "data"});
    words.insert(words.end(), options.begin(), options.end());
    return words;
  }

  TempFolder folder_;
  fs::path programs_;
  pid_t pid_ = 0;
  int databases_ = 0;
};

// For a suite that is instantiated with ON_BOTH_DATABASES.
class OnBothDatabases : public ::testing::TestWithParam<std::string> {
 protected:
  Result<std::unique_ptr<db::Database>> open() const {
    return url.empty() ? db::Database::open(folder.path() / "db")
                       : db::Database::open_postgres({.url = url, .patience = 5min});
  }

  TempFolder folder;
  std::string url = GetParam() == "PostgreSQL" ? PostgresServer::shared().new_url() : "";
  std::unique_ptr<db::Database> database = must(open());
};

#define ON_BOTH_DATABASES(suite)                                                 \
  INSTANTIATE_TEST_SUITE_P(On, suite, ::testing::Values("SQLite", "PostgreSQL"), \
                           [](const auto& run) { return run.param; })

}  // namespace space::testing
