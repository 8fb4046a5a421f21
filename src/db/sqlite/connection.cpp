#include "db/sqlite/connection.h"

#include <sqlite3.h>

#include "base/undo.h"

namespace space::db {

Result<std::unique_ptr<SqliteConnection>> SqliteConnection::open(const fs::path& file, Access access) {
  std::unique_ptr<SqliteConnection> made(new SqliteConnection);
  const int flags = access == Access::read ? SQLITE_OPEN_READONLY : SQLITE_OPEN_READWRITE;
  if (sqlite3_open_v2(file.c_str(), &made->handle_, flags | SQLITE_OPEN_NOMUTEX, nullptr) != SQLITE_OK)
    return made->failure();
  sqlite3_busy_timeout(made->handle_, 5000);
  return made;
}

SqliteConnection::~SqliteConnection() {
  for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
  sqlite3_close(handle_);
}

Failure SqliteConnection::failure() const {
  const Code code = sqlite3_errcode(handle_) == SQLITE_FULL ? Code::disk_full : Code::internal;
  return fail(code, "database: ", sqlite3_errmsg(handle_));
}

Result<std::vector<Row>> SqliteConnection::run(const std::string& sql, const std::vector<Value>& parameters) {
  sqlite3_stmt*& statement = statements_[sql];
  if (statement == nullptr &&
      sqlite3_prepare_v2(handle_, sql.c_str(), -1, &statement, nullptr) != SQLITE_OK) {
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
      row.push_back(text == nullptr ? Cell() : std::string(text, sqlite3_column_bytes(statement, column)));
    }
  }
  if (step != SQLITE_DONE) return failure();
  return rows;
}

Status SqliteConnection::run_script(const std::string& sql) {
  if (sqlite3_exec(handle_, sql.c_str(), nullptr, nullptr, nullptr) != SQLITE_OK) return failure();
  return {};
}

bool SqliteConnection::is_in_transaction() const {
  return sqlite3_get_autocommit(handle_) == 0;
}

Status SqliteConnection::allocate(int64_t bytes) {
  // SQLite acts on the hint only if it has a size to round it to.
  int rounding = 4096;
  sqlite3_file_control(handle_, "main", SQLITE_FCNTL_CHUNK_SIZE, &rounding);
  if (sqlite3_file_control(handle_, "main", SQLITE_FCNTL_SIZE_HINT, &bytes) == SQLITE_OK) return {};
  return fail(Code::disk_full, "database: the disk is full");
}

}  // namespace space::db
