// One connection to an SQLite file, for one thread at a time.
#pragma once

#include "db/database.h"

struct sqlite3;
struct sqlite3_stmt;

namespace space::db {

class SqliteConnection {
 public:
  enum class Access : uint8_t { read, write };

  static Result<std::unique_ptr<SqliteConnection>> open(const fs::path& file, Access access);
  SqliteConnection(const SqliteConnection&) = delete;
  SqliteConnection& operator=(const SqliteConnection&) = delete;
  ~SqliteConnection();

  Result<std::vector<Row>> run(const std::string& sql, const std::vector<Value>& parameters = {});
  Status run_script(const std::string& sql);
  bool is_in_transaction() const;
  // Has the file system give the file this much room now.
  Status allocate(int64_t bytes);

 private:
  SqliteConnection() = default;
  Failure failure() const;

  sqlite3* handle_ = nullptr;
  std::map<std::string, sqlite3_stmt*> statements_;
};

}  // namespace space::db
