#include "control/database.h"

#include <sqlite3.h>

#include "base/undo.h"
#include "control/migrations.h"

namespace space::control {

Result<std::unique_ptr<Database>> Database::open(const fs::path& file) {
  // SQLite would make it readable by all, and its journal takes the same mode.
  TRY(open_file(file, O_RDWR | O_CREAT, 0600));
  std::unique_ptr<Database> database(new Database());
  const int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX;
  if (sqlite3_open_v2(file.c_str(), &database->connection_, flags, nullptr) != SQLITE_OK)
    return database->failure();
  sqlite3_busy_timeout(database->connection_, 5000);
  TRY(
      database->run_script("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = "
                           "ON; PRAGMA secure_delete = ON"));
  TRY(database->migrate());
  return database;
}

Database::~Database() {
  for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
  sqlite3_close(connection_);
}

Failure Database::failure() const {
  const Code code = sqlite3_errcode(connection_) == SQLITE_FULL ? Code::disk_full : Code::internal;
  return fail(code, "database: ", sqlite3_errmsg(connection_));
}

Status Database::run_script(const std::string& sql) {
  if (sqlite3_exec(connection_, sql.c_str(), nullptr, nullptr, nullptr) != SQLITE_OK) return failure();
  return {};
}

Status Database::migrate() {
  TRY(execute(
      "CREATE TABLE IF NOT EXISTS migrations (number INTEGER PRIMARY KEY, applied_at BIGINT NOT NULL)"));
  const size_t applied = TRY(query("SELECT number FROM migrations")).size();
  const std::span<const std::string_view> known = migrations();
  if (applied > known.size()) {
    return fail(Code::failed_precondition,
                "this data folder was written by a newer Spaceport (database version ", applied,
                "; this program knows ", known.size(), "). Run that release or a later one");
  }
  for (size_t done = applied; done < known.size(); ++done) {
    TRY(transaction(Survives::host_crash, [&]() -> Status {
      TRY(context(run_script(std::string(known[done])), "migration ", done + 1));
      return execute("INSERT INTO migrations VALUES ($1, $2)", {static_cast<int64_t>(done + 1), now()});
    }));
  }
  return {};
}

Result<std::vector<Row>> Database::query(const std::string& sql, const std::vector<Value>& parameters) {
  const std::scoped_lock lock(mutex_);
  sqlite3_stmt*& statement = statements_[sql];
  if (statement == nullptr &&
      sqlite3_prepare_v2(connection_, sql.c_str(), -1, &statement, nullptr) != SQLITE_OK) {
    return failure();
  }
  const Undo reset([&] {
    sqlite3_reset(statement);
    sqlite3_clear_bindings(statement);
  });
  for (size_t i = 0; i < parameters.size(); ++i) {
    const int place = sqlite3_bind_parameter_index(statement, concat('$', i + 1).c_str());
    int bound = SQLITE_OK;
    if (const auto* number = std::get_if<int64_t>(&parameters[i].held)) {
      bound = sqlite3_bind_int64(statement, place, *number);
    } else if (const auto* text = std::get_if<std::string>(&parameters[i].held)) {
      bound = sqlite3_bind_text64(statement, place, text->data(), text->size(), SQLITE_STATIC, SQLITE_UTF8);
    }
    if (bound != SQLITE_OK) return failure();
  }

  std::vector<Row> rows;
  int step = 0;
  while ((step = sqlite3_step(statement)) == SQLITE_ROW) {
    Row& row = rows.emplace_back();
    for (int column = 0; column < sqlite3_column_count(statement); ++column) {
      const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement, column));
      row.emplace_back(text == nullptr ? "" : text, sqlite3_column_bytes(statement, column));
    }
  }
  if (step != SQLITE_DONE) return failure();
  return rows;
}

Status Database::execute(const std::string& sql, const std::vector<Value>& parameters) {
  TRY(query(sql, parameters));
  return {};
}

Status Database::copy_to(const fs::path& file) {
  std::unique_lock lock(mutex_);
  const fs::path own_file = sqlite3_db_filename(connection_, "main");
  lock.unlock();
  // Not by open(): closing any descriptor of the file would drop this process's locks on it.
  Database reader;
  if (sqlite3_open_v2(own_file.c_str(), &reader.connection_, SQLITE_OPEN_READONLY, nullptr) != SQLITE_OK)
    return reader.failure();
  sqlite3_busy_timeout(reader.connection_, 5000);
  return reader.execute("VACUUM INTO $1", {file.string()});
}

Status Database::erase_old_versions() {
  const std::vector<Row> rows = TRY(query("PRAGMA wal_checkpoint(TRUNCATE)"));
  if (rows.at(0).at(0) != "0") return fail(Code::conflict, "database: a reader holds its journal");
  return {};
}

Status Database::transaction(Survives what, const std::function<Status()>& work) {
  const std::scoped_lock lock(mutex_);
  if (what == Survives::host_crash) TRY(run_script("PRAGMA synchronous = FULL"));
  const Undo tidy([&] {
    if (sqlite3_get_autocommit(connection_) == 0) (void)execute("ROLLBACK");
    if (what == Survives::host_crash) (void)run_script("PRAGMA synchronous = NORMAL");
  });
  TRY(execute("BEGIN"));
  TRY(work());
  return execute("COMMIT");
}

}  // namespace space::control
