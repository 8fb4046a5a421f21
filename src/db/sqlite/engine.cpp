// SQLite: one connection that writes, and a few that read and never wait for it.
//
// The file keeps free pages, and the journal its length, so that a full disk stops neither a change to a row
// nor its removal. Only new rows are refused, once the free pages run low.
#include <atomic>
#include <condition_variable>
#include <thread>

#include "base/keyed_mutex.h"
#include "base/limits.h"
#include "base/undo.h"
#include "db/engine.h"
#include "db/sqlite/connection.h"

namespace space::db {
namespace {

constexpr size_t kReaders = 8;
constexpr int64_t kReserveBytes = 4 * kMiB;
constexpr int64_t kJournalBytes = 12 * kMiB;
constexpr int64_t kMostPages = 1'073'741'823;
constexpr Duration kReserveRetryTime = 200ms;

// One process has the file, so its locks need not be in it.
class HeldName final : public Database::Lock::Held {
 public:
  HeldName(KeyedMutex& names, std::string_view name, Deadline deadline)
      : lock_(names, std::string(name), deadline) {}

  bool is_held() const { return lock_.is_held(); }

 private:
  KeyedMutex::Lock lock_;
};

class SqliteEngine final : public Database::Engine {
 public:
  SqliteEngine(fs::path file, std::unique_ptr<SqliteConnection> writer)
      : file_(std::move(file)), writer_(std::move(writer)) {}

  bool is_postgres() const override { return false; }

  Result<std::vector<Row>> query(const std::string& sql, const std::vector<Value>& parameters) override {
    if (!has_transaction()) {
      if (sql.starts_with("SELECT") || sql.starts_with("WITH")) return read(sql, parameters);
      const std::scoped_lock lock(writing_);
      keep_reserve();
      return write(sql, parameters);
    }
    TRY(open_.outcome);
    Result<std::vector<Row>> rows = write(sql, parameters);
    if (!rows) open_.outcome = Failure(rows.error());
    return rows;
  }

  Status run_script(const std::string& sql) override { return writer_->run_script(sql); }

  Status transaction(Survives what, const std::function<Status()>& work) override {
    const bool is_durable = what == Survives::host_crash;
    if (has_transaction()) {
      open_.needs_sync |= is_durable;
      Status done = work();
      if (open_.outcome) open_.outcome = done;
      return done;
    }
    std::unique_lock lock(writing_);
    keep_reserve();
    open_ = {.needs_sync = is_durable};
    {
      in_transaction_ = std::this_thread::get_id();
      const Undo tidy([&] {
        in_transaction_ = std::thread::id();
        if (writer_->is_in_transaction()) (void)writer_->run("ROLLBACK");
      });
      TRY(query("BEGIN IMMEDIATE", {}));
      TRY(work());
      TRY(query("COMMIT", {}));
    }
    const bool needs_sync = open_.needs_sync;
    // Other writers need not wait for the disk.
    lock.unlock();
    return needs_sync ? sync_path(journal()) : Status();
  }

  Status take_turn(std::string_view /*name*/) override { return {}; }

  Result<Database::Lock> lock(std::string_view name, Deadline deadline) override {
    auto held = std::make_unique<HeldName>(names_, name, deadline);
    if (!held->is_held()) return fail(Code::conflict, "another holds the lock '", name, "'");
    return Database::Lock(std::move(held));
  }

  Status copy_to(const fs::path& file) override {
    const Connection reader = TRY(SqliteConnection::open(file_, SqliteConnection::Access::read));
    TRY(reader->run("VACUUM INTO $1", {file.string()}));
    return {};
  }

  Status erase_old_versions() override {
    TRY(remove_tree(copy_before_upgrade(file_)));
    const std::scoped_lock lock(writing_);
    if (TRY(ask("PRAGMA wal_checkpoint(TRUNCATE)")) != 0)
      return fail(Code::conflict, "database: a reader holds its journal");
    has_journal_ = reserve_journal().has_value();
    return {};
  }

 private:
  using Connection = std::unique_ptr<SqliteConnection>;

  struct Transaction {
    Status outcome;
    bool needs_sync = false;
  };

  bool has_transaction() const { return in_transaction_ == std::this_thread::get_id(); }
  fs::path journal() const { return concat(file_, "-wal"); }

  Result<int64_t> ask(const std::string& pragma) {
    return std::stoll(TRY(writer_->run(pragma)).at(0).at(0).value_or("0"));
  }

  Result<std::vector<Row>> read(const std::string& sql, const std::vector<Value>& parameters) {
    Connection reader;
    {
      std::unique_lock lock(readers_mutex_);
      returned_.wait(lock, [&] { return reading_ < kReaders; });
      ++reading_;
      if (!idle_.empty()) {
        reader = std::move(idle_.back());
        idle_.pop_back();
      }
    }
    const Undo give_back([&] {
      const std::scoped_lock lock(readers_mutex_);
      --reading_;
      if (reader) idle_.push_back(std::move(reader));
      returned_.notify_one();
    });
    if (!reader) reader = TRY(SqliteConnection::open(file_, SqliteConnection::Access::read));
    return reader->run(sql, parameters);
  }

  Result<std::vector<Row>> write(const std::string& sql, const std::vector<Value>& parameters) {
    if (refuses_new_rows_ && sql.starts_with("INSERT"))
      return fail(Code::disk_full, "database: the disk is full");
    return writer_->run(sql, parameters);
  }

  Status reserve_journal() {
    // SQLite ignores zeros after the last entry, and holds no lock on this file that closing it would drop.
    const Fd file = TRY(open_file(journal(), O_WRONLY));
    errno = ::posix_fallocate(file.get(), 0, kJournalBytes);
    return errno == 0 ? Status() : fail_errno("make room for ", journal());
  }

  Status add_free_pages(int64_t page_bytes) {
    // A checkpoint cuts the file to its pages, so none may come between the next steps.
    TRY(ask("PRAGMA wal_checkpoint(PASSIVE)"));
    TRY(writer_->allocate((TRY(ask("PRAGMA page_count")) * page_bytes) + kReserveBytes + (64 * page_bytes)));
    TRY(ask(concat("PRAGMA max_page_count = ", kMostPages)));
    Status added = writer_->run_script(concat("BEGIN IMMEDIATE; CREATE TABLE reserve AS SELECT zeroblob(",
                                              kReserveBytes, "); DROP TABLE reserve; COMMIT"));
    if (writer_->is_in_transaction()) (void)writer_->run("ROLLBACK");
    return added;
  }

  void keep_reserve() {
    if (page_bytes_ == 0) page_bytes_ = ask("PRAGMA page_size").value_or(0);
    const int64_t free_bytes = ask("PRAGMA freelist_count").value_or(0) * page_bytes_;
    const bool is_low = free_bytes < kReserveBytes / 2;
    refuses_new_rows_ = is_short_ && free_bytes < kReserveBytes / 4;
    if ((has_journal_ && !is_low && !is_short_) || Steady::now() < next_reserve_) return;
    has_journal_ = reserve_journal().has_value();
    is_short_ = (is_low || is_short_) && !add_free_pages(page_bytes_);
    refuses_new_rows_ = is_short_ && free_bytes < kReserveBytes / 4;
    if (is_short_ || !has_journal_) next_reserve_ = after(kReserveRetryTime);
    // A page with no room in the file would stay in the journal, and fill that too. This is the least limit.
    if (is_short_) (void)ask("PRAGMA max_page_count = 1");
  }

  const fs::path file_;
  KeyedMutex names_;

  std::mutex writing_;
  std::atomic<std::thread::id> in_transaction_;
  const Connection writer_;
  Transaction open_;
  int64_t page_bytes_ = 0;
  bool has_journal_ = false;
  bool is_short_ = false;  // The free pages could not be added to.
  bool refuses_new_rows_ = false;
  Deadline next_reserve_;

  std::mutex readers_mutex_;
  std::condition_variable returned_;
  std::vector<Connection> idle_;
  size_t reading_ = 0;
};

}  // namespace

Result<std::unique_ptr<Database::Engine>> open_sqlite_engine(const fs::path& file) {
  // SQLite frees its journal's index as it opens, and a full disk may not give that room back.
  const Result<Fd> room = open_file(concat(file, "-room"), O_WRONLY | O_CREAT | O_TRUNC);
  if (room) ::fsync(room->get());
  const Undo take_back([&] {
    if (room) ::fallocate(room->get(), FALLOC_FL_KEEP_SIZE, 0, kMiB);
  });
  // SQLite would make it readable by all, and its journal takes the same mode.
  TRY(open_file(file, O_RDWR | O_CREAT, 0600));
  const fs::path path = fs::absolute(file);
  auto writer = TRY(SqliteConnection::open(path, SqliteConnection::Access::write));
  TRY(
      writer->run_script("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; "
                         "PRAGMA secure_delete = ON"));
  return std::make_unique<SqliteEngine>(path, std::move(writer));
}

}  // namespace space::db
