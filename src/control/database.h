#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "node/records.h"

namespace space::control {

using node::Survives;

// A parameter of a statement. Values never become part of its text.
struct Value {
  // NOLINTBEGIN(google-explicit-constructor)
  Value(int64_t number) : held(number) {}
  Value(Timestamp time) : held(time.time_since_epoch().count()) {}
  Value(const std::optional<Timestamp>& time) {
    if (time) held = time->time_since_epoch().count();
  }
  Value(std::string text) : held(std::move(text)) {}
  Value(std::string_view text) : held(std::string(text)) {}
  Value(const std::optional<std::string>& text) {
    if (text) held = *text;
  }
  // NOLINTEND(google-explicit-constructor)

  std::variant<std::monostate, int64_t, std::string> held;
};

// Each column as text; NULL is empty.
using Row = std::vector<std::string>;

struct PostgresOptions {
  std::string url;  // As libpq reads it.
  std::map<std::string, std::string> session_settings;
  size_t connections = 16;  // At most, and one more for all locks.
  Duration patience = 10s;  // The longest that a statement takes, with its wait for a connection.
};

// SQLite or PostgreSQL. Safe from any thread. Statements keep to the SQL that the two share, with parameters
// $1, $2…, and text may hold any bytes. PostgreSQL out of reach is Code::unavailable, and a write that fails
// so may have been made. RAISE in its functions is Code::conflict.
class Database {
 public:
  class Engine;

  // A name that no other thread or process holds until this is dropped. It must not outlive its Database.
  class Lock {
   public:
    class Held {
     public:
      virtual ~Held() = default;
      virtual Status check() = 0;
    };

    Lock() = default;
    explicit Lock(std::unique_ptr<Held> held) : held_(std::move(held)) {}

    // Fails if it may have been lost, as it is when PostgreSQL restarts or is cut off.
    Status check() const { return held_ ? held_->check() : Status(); }

   private:
    std::unique_ptr<Held> held_;
  };

  // What this thread begins meanwhile does not wait for PostgreSQL's disk. Any later commit that waits makes
  // it durable too.
  class Unhurried {
   public:
    Unhurried();
    Unhurried(const Unhurried&) = delete;
    Unhurried& operator=(const Unhurried&) = delete;
    ~Unhurried();

    static bool is_on();
  };

  // Both apply the migrations that it lacks, and refuse one made by a newer release. A file is first copied
  // to FILE.before-upgrade.
  static Result<std::unique_ptr<Database>> open(const fs::path& file);
  static Result<std::unique_ptr<Database>> open_postgres(const PostgresOptions& options);
  ~Database();

  // Whether other processes use it too.
  bool is_shared() const;

  // Runs those of `scripts` that `table` does not list yet: all or none, in one process at a time.
  Status migrate(std::string_view table, std::span<const std::string_view> scripts);

  Result<std::vector<Row>> query(const std::string& sql, const std::vector<Value>& parameters = {});
  Status execute(const std::string& sql, const std::vector<Value>& parameters = {});
  // All of `work` or none of it. One inside another is part of it, and its failure or a statement's fails the
  // whole. In PostgreSQL others run beside it: to read and then write, take a turn first.
  Status transaction(Survives what, const std::function<Status()>& work);
  // Inside a transaction: waits until no other that took a turn at `name` is open.
  Status take_turn(std::string_view name);

  // Fails with conflict at the deadline, after one try at least. SQLite has one process, and locks nothing.
  Result<Lock> lock(std::string_view name, Deadline deadline);

  // Into a new file, as of one moment. Other calls do not wait for it. PostgreSQL refuses: it has its own
  // tools.
  Status copy_to(const fs::path& file);
  // SQLite leaves no trace in its files of what has been changed or deleted. PostgreSQL gives the space up
  // for reuse, and its log and backups are its operator's.
  Status erase_old_versions();

  // For a query whose first column is a record's JSON.
  template <typename Record>
  Result<std::vector<Record>> records(const std::string& sql, const std::vector<Value>& parameters = {}) {
    std::vector<Record> found;
    for (const Row& row : TRY(query(sql, parameters))) {
      Result<Record> record = decode_json<Record>(row.at(0));
      if (!record)
        return fail(Code::corrupt, "a row of the database cannot be read: ", record.error().message);
      found.push_back(std::move(*record));
    }
    return found;
  }

  // The same for one row. Fails with not_found, naming `what`.
  template <typename Record>
  Result<Record> record(std::string_view what, const std::string& sql, const std::vector<Value>& parameters) {
    std::vector<Record> found = TRY(records<Record>(sql, parameters));
    if (found.empty()) return fail(Code::not_found, "there is no ", what);
    return std::move(found.front());
  }

 private:
  explicit Database(std::unique_ptr<Engine> engine);

  std::unique_ptr<Engine> engine_;
};

}  // namespace space::control
