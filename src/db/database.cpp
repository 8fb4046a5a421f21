#include "db/database.h"

#include "db/engine.h"
#include "db/migrations.h"

namespace space::db {
namespace {

thread_local int unhurried_scopes = 0;

Status copy_aside_if_outdated(Database& database, const fs::path& file) {
  if (!TRY(database.any("SELECT name FROM sqlite_master WHERE name = 'migrations'"))) return {};
  const size_t applied = TRY(database.column<int>("SELECT number FROM migrations")).size();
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

Database::Database(std::unique_ptr<Engine> engine, Writer writer)
    : engine_(std::move(engine)), writer_(std::move(writer)) {}

Database::~Database() = default;

Result<std::unique_ptr<Database>> Database::open(const fs::path& file) {
  auto database = std::make_unique<Database>(TRY(open_sqlite_engine(file)), Writer());
  TRY(context(copy_aside_if_outdated(*database, file), "copy the database before upgrading it"));
  TRY(migrate(*database, migrations()));
  return database;
}

Result<std::unique_ptr<Database>> Database::open_postgres(const PostgresOptions& options) {
  auto database = std::make_unique<Database>(TRY(open_postgres_engine(options)), options.writer);
  TRY(migrate(*database, migrations()));
  return database;
}

bool Database::is_postgres() const {
  return engine_->is_postgres();
}

Result<std::vector<Row>> Database::cells(const std::string& sql, const Values& values) {
  return engine_->query(sql, values);
}

Status Database::execute(const std::string& sql, const Values& values) {
  TRY(cells(sql, values));
  return {};
}

Result<bool> Database::any(const std::string& sql, const Values& values) {
  return !TRY(cells(sql, values)).empty();
}

Status Database::run_script(const std::string& sql) {
  return engine_->run_script(sql);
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

}  // namespace space::db
