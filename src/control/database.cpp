#include "control/database.h"

#include "control/database_engine.h"
#include "control/migrations.h"

namespace space::control {
namespace {

constexpr std::string_view kMigrationsTable = "migrations";

thread_local int unhurried_scopes = 0;

// PostgreSQL would sort by the rules of a language, and SQLite sorts by bytes.
std::string with_byte_order(std::string_view script) {
  constexpr std::string_view kType = " TEXT";
  std::string changed(script);
  for (size_t at = changed.find(kType); at != std::string::npos; at = changed.find(kType, at + 1))
    changed.insert(at + kType.size(), R"( COLLATE "C")");
  return changed;
}

Status copy_aside_if_outdated(Database& database, const fs::path& file) {
  if (TRY(database.query("SELECT name FROM sqlite_master WHERE name = $1", {kMigrationsTable})).empty())
    return {};
  const size_t applied = TRY(database.query("SELECT number FROM migrations")).size();
  if (applied == 0 || applied >= migrations().size()) return {};
  const fs::path draft = concat(copy_before_upgrade(file), ".part");
  TRY(open_file(draft, O_WRONLY | O_CREAT | O_TRUNC, 0600));
  TRY(database.copy_to(draft));
  TRY(sync_path(draft));
  return rename_path(draft, copy_before_upgrade(file));
}

}  // namespace

Database::Unhurried::Unhurried() {
  ++unhurried_scopes;
}

Database::Unhurried::~Unhurried() {
  --unhurried_scopes;
}

bool Database::Unhurried::is_on() {
  return unhurried_scopes > 0;
}

Database::Database(std::unique_ptr<Engine> engine) : engine_(std::move(engine)) {}

Database::~Database() = default;

Result<std::unique_ptr<Database>> Database::open(const fs::path& file) {
  std::unique_ptr<Engine> engine = TRY(open_sqlite_engine(file));
  std::unique_ptr<Database> database(new Database(std::move(engine)));
  TRY(context(copy_aside_if_outdated(*database, file), "copy the database before upgrading it"));
  TRY(database->migrate(kMigrationsTable, migrations()));
  return database;
}

Result<std::unique_ptr<Database>> Database::open_postgres(const PostgresOptions& options) {
  std::unique_ptr<Engine> engine = TRY(open_postgres_engine(options));
  std::unique_ptr<Database> database(new Database(std::move(engine)));
  std::vector<std::string> scripts;
  for (const std::string_view script : migrations()) scripts.push_back(with_byte_order(script));
  TRY(database->migrate(kMigrationsTable, std::vector<std::string_view>(scripts.begin(), scripts.end())));
  return database;
}

bool Database::is_shared() const {
  return engine_->is_shared();
}

Status Database::migrate(std::string_view table, std::span<const std::string_view> scripts) {
  const Lock alone = TRY(lock("migrations", after(10min)));
  return transaction(Survives::host_crash, [&]() -> Status {
    TRY(engine_->run_script(concat("CREATE TABLE IF NOT EXISTS ", table,
                                   " (number INTEGER PRIMARY KEY, applied_at BIGINT NOT NULL)")));
    const size_t applied = TRY(query(concat("SELECT number FROM ", table))).size();
    if (applied > scripts.size()) {
      return fail(Code::failed_precondition, is_shared() ? "this database" : "this data folder",
                  " was written by a newer Spaceport (database version ", applied, "; this program knows ",
                  scripts.size(), "). Run that release or a later one");
    }
    for (size_t done = applied; done < scripts.size(); ++done) {
      TRY(context(engine_->run_script(std::string(scripts[done])), "migration ", done + 1));
      TRY(execute(concat("INSERT INTO ", table, " VALUES ($1, $2)"),
                  {static_cast<int64_t>(done + 1), now()}));
    }
    return {};
  });
}

Result<std::vector<Row>> Database::query(const std::string& sql, const std::vector<Value>& parameters) {
  return engine_->query(sql, parameters);
}

Status Database::execute(const std::string& sql, const std::vector<Value>& parameters) {
  TRY(query(sql, parameters));
  return {};
}

Status Database::transaction(Survives what, const std::function<Status()>& work) {
  return engine_->transaction(what, work);
}

Status Database::take_turn(std::string_view name) {
  return engine_->take_turn(name);
}

Result<Database::Lock> Database::lock(std::string_view name, Deadline deadline) {
  return engine_->lock(name, deadline);
}

Status Database::copy_to(const fs::path& file) {
  return engine_->copy_to(file);
}

Status Database::erase_old_versions() {
  return engine_->erase_old_versions();
}

}  // namespace space::control
