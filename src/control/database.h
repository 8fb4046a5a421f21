#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <variant>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "node/records.h"

struct sqlite3;
struct sqlite3_stmt;

namespace space::control {

using node::Survives;

// A parameter of a statement. Values never become part of its text.
struct Value {
  // NOLINTBEGIN(google-explicit-constructor)
  Value(int64_t number) : held(number) {}
  Value(Timestamp time) : held(time.time_since_epoch().count()) {}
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

// Safe from any thread. Statements keep to the SQL that SQLite and PostgreSQL share, with parameters $1, $2….
class Database {
 public:
  // Applies the migrations that it lacks. One made by a newer release is refused.
  static Result<std::unique_ptr<Database>> open(const fs::path& file);
  ~Database();

  Result<std::vector<Row>> query(const std::string& sql, const std::vector<Value>& parameters = {});
  Status execute(const std::string& sql, const std::vector<Value>& parameters = {});
  // All of `work` or none of it.
  Status transaction(Survives what, const std::function<Status()>& work);

  // Into a new file, as of one moment. Other calls do not wait for it.
  Status copy_to(const fs::path& file);
  // Leaves no trace in its files of what has been changed or deleted.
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
  Database() = default;
  Status run_script(const std::string& sql);
  Status migrate();
  Failure failure() const;

  std::recursive_mutex mutex_;
  sqlite3* connection_ = nullptr;
  std::map<std::string, sqlite3_stmt*> statements_;
};

}  // namespace space::control
