#include <sqlite3.h>

#include "base/undo.h"
#include "control/database_engine.h"

namespace space::control {
namespace {

// One connection, which one thread uses at a time.
class SqliteEngine final : public Database::Engine {
 public:
  explicit SqliteEngine(fs::path file) : file_(std::move(file)) {}

  ~SqliteEngine() override {
    for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
    sqlite3_close(connection_);
  }

  Status connect(int flags) {
    if (sqlite3_open_v2(file_.c_str(), &connection_, flags, nullptr) != SQLITE_OK) return failure();
    sqlite3_busy_timeout(connection_, 5000);
    return {};
  }

  bool is_shared() const override { return false; }

  Result<std::vector<Row>> query(const std::string& sql, const std::vector<Value>& parameters) override {
    const std::scoped_lock lock(mutex_);
    if (!open_) return run(sql, parameters);
    TRY(open_->outcome);
    Result<std::vector<Row>> rows = run(sql, parameters);
    if (!rows) open_->outcome = Failure(rows.error());
    return rows;
  }

  Status run_script(const std::string& sql) override {
    if (sqlite3_exec(connection_, sql.c_str(), nullptr, nullptr, nullptr) != SQLITE_OK) return failure();
    return {};
  }

  Status transaction(Survives what, const std::function<Status()>& work) override {
    const std::scoped_lock lock(mutex_);
    const bool is_durable = what == Survives::host_crash;
    if (open_) {
      open_->needs_sync |= is_durable;
      Status done = work();
      if (open_->outcome) open_->outcome = done;
      return done;
    }
    if (is_durable) TRY(run_script("PRAGMA synchronous = FULL"));
    open_ = Transaction{};
    const Undo tidy([&] {
      open_.reset();
      if (sqlite3_get_autocommit(connection_) == 0) (void)run("ROLLBACK", {});
      if (is_durable) (void)run_script("PRAGMA synchronous = NORMAL");
    });
    TRY(query("BEGIN", {}));
    TRY(work());
    TRY(query("COMMIT", {}));
    if (open_->needs_sync && !is_durable) return sync_path(concat(file_, "-wal"));
    return {};
  }

  Status take_turn(std::string_view /*name*/) override { return {}; }

  Result<Database::Lock> lock(std::string_view /*name*/, Deadline /*deadline*/) override {
    return Database::Lock();
  }

  Status copy_to(const fs::path& file) override {
    // Not by open_sqlite_engine(): closing any descriptor of the file would drop this process's locks on it.
    SqliteEngine reader(file_);
    TRY(reader.connect(SQLITE_OPEN_READONLY));
    TRY(reader.query("VACUUM INTO $1", {file.string()}));
    return {};
  }

  Status erase_old_versions() override {
    TRY(remove_tree(copy_before_upgrade(file_)));
    const std::vector<Row> rows = TRY(query("PRAGMA wal_checkpoint(TRUNCATE)", {}));
    if (rows.at(0).at(0) != "0") return fail(Code::conflict, "database: a reader holds its journal");
    return {};
  }

 private:
  struct Transaction {
    Status outcome;
    bool needs_sync = false;
  };

  Failure failure() const {
    const Code code = sqlite3_errcode(connection_) == SQLITE_FULL ? Code::disk_full : Code::internal;
    return fail(code, "database: ", sqlite3_errmsg(connection_));
  }

  Result<std::vector<Row>> run(const std::string& sql, const std::vector<Value>& parameters) {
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

  const fs::path file_;
  std::recursive_mutex mutex_;
  sqlite3* connection_ = nullptr;
  std::map<std::string, sqlite3_stmt*> statements_;
  std::optional<Transaction> open_;
};

}  // namespace

Result<std::unique_ptr<Database::Engine>> open_sqlite_engine(const fs::path& file) {
  // SQLite would make it readable by all, and its journal takes the same mode.
  TRY(open_file(file, O_RDWR | O_CREAT, 0600));
  auto engine = std::make_unique<SqliteEngine>(fs::absolute(file));
  TRY(engine->connect(SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX));
  TRY(
      engine->run_script("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; "
                         "PRAGMA secure_delete = ON"));
  return engine;
}

}  // namespace space::control
