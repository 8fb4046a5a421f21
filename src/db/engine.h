// What differs between SQLite and PostgreSQL. Only Database uses it.
#pragma once

#include "db/database.h"

namespace space::db {

class Database::Engine {
 public:
  virtual ~Engine() = default;

  virtual bool is_postgres() const = 0;
  virtual Result<std::vector<Row>> query(const std::string& sql, const std::vector<Value>& parameters) = 0;
  // Several statements, which may take long. Only inside a transaction.
  virtual Status run_script(const std::string& sql) = 0;
  virtual Status transaction(Survives what, const std::function<Status()>& work) = 0;
  virtual Status take_turn(std::string_view name) = 0;
  virtual Result<Lock> lock(std::string_view name, Deadline deadline) = 0;
  virtual Status copy_to(const fs::path& file) = 0;
  virtual Status erase_old_versions() = 0;
};

Result<std::unique_ptr<Database::Engine>> open_sqlite_engine(const fs::path& file);
Result<std::unique_ptr<Database::Engine>> open_postgres_engine(const PostgresOptions& options);

inline fs::path copy_before_upgrade(const fs::path& file) {
  return concat(file, ".before-upgrade");
}

}  // namespace space::db
