#include "db/postgres/connection.h"

#include <libpq-fe.h>
#include <poll.h>

#include <array>
#include <bit>
#include <cstdint>
#include <future>
#include <string>
#include <string_view>
#include <thread>

#include "base/text.h"

namespace space::db {
namespace {

constexpr Oid kBigintType = 20;
constexpr Oid kInferredType = 0;
constexpr size_t kMostPrepared = 500;
constexpr Duration kTrustedSilence = 1s;

// Either end drops a session whose peer is silent for about this long, and so frees its locks.
constexpr const char* kSilenceLimitMs = "8000";
constexpr const char* kProbeAfterSeconds = "3";

// Followed by a byte in hex, or by kWasNul.
constexpr std::string_view kSpelled = "\xEF\xB7\x90";
constexpr std::string_view kWasNul = "--";
constexpr std::string_view kJsonNul = "\\u0000";
constexpr std::string_view kJsonSpace = "\\u0020";

// How many bytes at the start are one character that is stored as it is.
size_t plain_length(std::string_view bytes) {
  const auto first = static_cast<uint8_t>(bytes.front());
  if (first < 0x80) return first == 0 ? 0 : 1;
  const std::string_view character = bytes.substr(0, std::countl_one(first));
  return character != kSpelled && to_valid_utf8(character) == character ? character.size() : 0;
}

std::string to_postgres_text(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    size_t taken = 1;
    if (bytes.front() == '\\' && bytes.starts_with(kJsonNul)) {
      text.append(kJsonSpace).append(kSpelled).append(kWasNul);
      taken = kJsonNul.size();
    } else if (const size_t length = plain_length(bytes); length > 0) {
      text.append(bytes.substr(0, length));
      taken = length;
    } else {
      text.append(kSpelled).append(to_hex(bytes.substr(0, 1)));
    }
    bytes.remove_prefix(taken);
  }
  return text;
}

std::string from_postgres_text(std::string_view text) {
  std::string bytes;
  for (size_t at = text.find(kSpelled); at != std::string_view::npos; at = text.find(kSpelled)) {
    bytes.append(text.substr(0, at));
    const std::string_view spelling = text.substr(at + kSpelled.size(), 2);
    if (const auto byte = parse_integer<uint8_t>(spelling, 16)) {
      bytes += static_cast<char>(*byte);
    } else if (bytes.ends_with(kJsonSpace)) {
      bytes.replace(bytes.size() - kJsonSpace.size(), kJsonSpace.size(), kJsonNul);
    } else if (bytes.ends_with(' ')) {
      bytes.back() = '\0';  // PostgreSQL has taken the text out of its JSON.
    }
    text.remove_prefix(at + kSpelled.size() + spelling.size());
  }
  return bytes.append(text);
}

std::string on_one_line(std::string_view message) {
  std::vector<std::string> lines;
  for (const std::string_view line : split(trim(message), '\n')) lines.emplace_back(trim(line));
  return join(lines, " ");
}

Code code_of_state(std::string_view state) {
  if (state == "P0001") return Code::conflict;
  if (state == "53100") return Code::disk_full;
  if (state.starts_with("54")) return Code::too_large;
  // Connection, transaction state (a standby), rollback, resources, a lock's timeout, shutdown.
  for (const std::string_view passing : {"08", "25", "40", "53", "55P03", "57"}) {
    if (state.starts_with(passing)) return Code::unavailable;
  }
  return state.empty() ? Code::unavailable : Code::internal;
}

std::vector<Row> rows_in(const PGresult& reply) {
  std::vector<Row> rows(PQntuples(&reply));
  for (int row = 0; row < PQntuples(&reply); ++row) {
    for (int column = 0; column < PQnfields(&reply); ++column) {
      const bool is_null = PQgetisnull(&reply, row, column) != 0;
      rows[row].push_back(is_null ? Cell() : from_postgres_text(PQgetvalue(&reply, row, column)));
    }
  }
  return rows;
}

}  // namespace

Status check_postgres_url(const std::string& url) {
  const std::unique_ptr<PQconninfoOption, void (*)(PQconninfoOption*)> parts(
      PQconninfoParse(url.c_str(), nullptr), PQconninfoFree);
  bool is_sound = parts != nullptr && !url.empty();
  for (const PQconninfoOption* part = parts.get(); is_sound && part->keyword != nullptr; ++part) {
    const std::string_view name = part->keyword;
    const std::string_view value = part->val == nullptr ? "" : part->val;
    if (name == "host" || name == "dbname") is_sound = !value.contains('@');
    if (name == "port") is_sound = value.find_first_not_of("0123456789,") == std::string_view::npos;
  }
  if (is_sound) return {};
  return fail(
      Code::invalid,
      "the database's URL must be like postgresql://USER:PASSWORD@HOST:PORT/NAME, with any @, / or % in "
      "the password percent-encoded");
}

// On a thread of its own, since libpq looks names up with no time limit.
Result<PostgresConnection::Handle> PostgresConnection::connect(const PostgresOptions& options,
                                                               Deadline deadline) {
  // Part of the time, so that a URL's second host gets its turn.
  const std::string seconds = concat(std::max<int64_t>(2, options.patience / 2s));
  std::packaged_task<Handle()> attempt([url = options.url, seconds] {
    // The URL overrides those before it.
    const auto settings = std::to_array<std::pair<const char*, const char*>>({
        {"fallback_application_name", "spaceport"},
        {"connect_timeout", seconds.c_str()},
        {"keepalives_idle", kProbeAfterSeconds},
        {"keepalives_interval", "1"},
        {"tcp_user_timeout", kSilenceLimitMs},
        {"target_session_attrs", "read-write"},
        {"dbname", url.c_str()},
        {"client_encoding", "UTF8"},
        {nullptr, nullptr},
    });
    std::vector<const char*> names;
    std::vector<const char*> values;
    for (const auto& [name, value] : settings) {
      names.push_back(name);
      values.push_back(value);
    }
    return Handle(PQconnectdbParams(names.data(), values.data(), 1), PQfinish);
  });
  std::future<Handle> made = attempt.get_future();
  try {
    std::thread(std::move(attempt)).detach();
  } catch (const std::system_error& error) {
    return fail(Code::unavailable, "start a thread to reach PostgreSQL: ", error.what());
  }
  if (made.wait_until(deadline) != std::future_status::ready)
    return fail(Code::unavailable, "database: no connection was made in time");
  Handle handle = made.get();
  if (PQstatus(handle.get()) != CONNECTION_OK || PQsetnonblocking(handle.get(), 1) != 0)
    return fail(Code::unavailable, "database: ", on_one_line(PQerrorMessage(handle.get())));
  PQsetNoticeProcessor(handle.get(), [](void*, const char*) {}, nullptr);
  return handle;
}

Result<std::unique_ptr<PostgresConnection>> PostgresConnection::open(const PostgresOptions& options,
                                                                     Deadline deadline) {
  Handle handle = TRY(connect(options, deadline));
  std::unique_ptr<PostgresConnection> connection(new PostgresConnection(std::move(handle)));
  std::map<std::string, std::string> settings;
  // For check_lease(), in the migrations.
  if (options.writer.epoch != 0)
    settings = {{"spaceport.epoch", concat(options.writer.epoch)}, {"spaceport.fills_columns", "yes"}};
  settings.insert({{"statement_timeout", concat(options.patience.count())},
                   {"idle_in_transaction_session_timeout", concat(options.patience.count())},
                   {"default_transaction_isolation", "read committed"},
                   {"jit", "off"},
                   {"tcp_keepalives_idle", kProbeAfterSeconds},
                   {"tcp_keepalives_interval", "1"},
                   {"tcp_user_timeout", kSilenceLimitMs}});
  // Any other value that the operator chose waits for the disk already.
  std::vector<Statement> statements{
      {"SELECT set_config('synchronous_commit', 'on', false) "
       "WHERE current_setting('synchronous_commit') = 'off'"}};
  for (const auto& [name, value] : settings)
    statements.push_back({"SELECT set_config($1, $2, false)", {name, value}});
  TRY(connection->run(statements, deadline));
  return connection;
}

Failure PostgresConnection::give_up(std::string_view why) {
  Failure failure = fail(Code::unavailable, "database: ", on_one_line(why));
  handle_.reset();
  return failure;
}

Failure PostgresConnection::refusal(const PGresult& reply) {
  const auto field = [&](int name) {
    const char* text = PQresultErrorField(&reply, name);
    return std::string_view(text == nullptr ? "" : text);
  };
  const std::string_view state = field(PG_DIAG_SQLSTATE);
  if (state.empty()) return give_up(PQresultErrorMessage(&reply));
  // Not its details, which quote rows.
  const std::string message = from_postgres_text(field(PG_DIAG_MESSAGE_PRIMARY));
  // A server that has become a standby: the next connection finds the new primary.
  if (field(PG_DIAG_SEVERITY_NONLOCALIZED) != "ERROR" || state == "25006") return give_up(message);
  const Code code = code_of_state(state);
  return fail(code, code == Code::conflict ? "" : "database: ", message);
}

Result<PostgresConnection::Reply> PostgresConnection::next_reply(Deadline deadline) {
  PGconn* handle = handle_.get();
  while (true) {
    const int unsent = PQflush(handle);
    if (unsent < 0) return give_up(PQerrorMessage(handle));
    if (PQisBusy(handle) == 0) return Reply(PQgetResult(handle), PQclear);
    const Duration left = std::chrono::ceil<Duration>(deadline - Steady::now());
    if (left <= 0ms) return give_up("it did not answer in time");
    pollfd socket{.fd = PQsocket(handle),
                  .events = static_cast<short>(unsent == 0 ? POLLIN : POLLIN | POLLOUT)};
    (void)::poll(&socket, 1, static_cast<int>(left.count()));
    if (PQconsumeInput(handle) == 0) return give_up(PQerrorMessage(handle));
  }
}

Status PostgresConnection::send(const Statement& statement, std::vector<std::string>& awaited) {
  const auto count = static_cast<int>(statement.parameters.size());
  std::vector<Oid> types(count, kInferredType);
  std::vector<std::string> texts(count);
  std::vector<const char*> values(count);
  std::string key(count, 't');
  for (int i = 0; i < count; ++i) {
    const auto& held = statement.parameters[i].held;
    if (const auto* number = std::get_if<int64_t>(&held)) {
      types[i] = kBigintType;
      key[i] = 'n';
      texts[i] = concat(*number);
    } else if (const auto* text = std::get_if<std::string>(&held)) {
      texts[i] = to_postgres_text(*text);
    } else {
      continue;
    }
    values[i] = texts[i].c_str();
  }
  key.append(" ").append(statement.sql);

  PGconn* handle = handle_.get();
  const char* sql = statement.sql.c_str();
  auto known = prepared_.find(key);
  if (known == prepared_.end() && prepared_.size() < kMostPrepared) {
    known = prepared_.emplace(key, concat('s', ++names_given_)).first;
    if (PQsendPrepare(handle, known->second.c_str(), sql, count, types.data()) == 0)
      return give_up(PQerrorMessage(handle));
    awaited.push_back(key);
  }
  const int sent =
      known == prepared_.end()
          ? PQsendQueryParams(handle, sql, count, types.data(), values.data(), nullptr, nullptr, 0)
          : PQsendQueryPrepared(handle, known->second.c_str(), count, values.data(), nullptr, nullptr, 0);
  if (sent == 0) return give_up(PQerrorMessage(handle));
  awaited.emplace_back();
  return {};
}

Result<std::vector<Row>> PostgresConnection::run(const std::vector<Statement>& statements,
                                                 Deadline deadline) {
  if (is_broken()) return give_up("the connection was lost");
  if (PQenterPipelineMode(handle_.get()) == 0) return give_up(PQerrorMessage(handle_.get()));
  std::vector<std::string> awaited;
  for (const Statement& statement : statements) TRY(send(statement, awaited));
  if (PQpipelineSync(handle_.get()) == 0) return give_up(PQerrorMessage(handle_.get()));

  Result<std::vector<Row>> outcome;
  size_t answered = 0;
  while (true) {
    const Reply reply = TRY(next_reply(deadline));
    if (reply == nullptr) {
      if (++answered > awaited.size() + 1) return give_up(PQerrorMessage(handle_.get()));
      continue;
    }
    const ExecStatusType status = PQresultStatus(reply.get());
    if (status == PGRES_PIPELINE_SYNC) break;
    if (status == PGRES_TUPLES_OK || status == PGRES_COMMAND_OK) {
      if (outcome) outcome = rows_in(*reply);
      continue;
    }
    // An error beyond those awaited is the commit's.
    if (answered < awaited.size()) prepared_.erase(awaited[answered]);
    if (status == PGRES_FATAL_ERROR) outcome = refusal(*reply);
    if (is_broken()) return outcome;
  }
  if (PQexitPipelineMode(handle_.get()) == 0) return give_up(PQerrorMessage(handle_.get()));
  heard_at_ = Steady::now();
  return outcome;
}

Status PostgresConnection::run_script(const std::string& sql, Deadline deadline) {
  if (is_broken()) return give_up("the connection was lost");
  if (PQsendQuery(handle_.get(), sql.c_str()) == 0) return give_up(PQerrorMessage(handle_.get()));
  Status outcome;
  while (!is_broken()) {
    const Reply reply = TRY(next_reply(deadline));
    if (reply == nullptr) break;
    if (PQresultStatus(reply.get()) == PGRES_FATAL_ERROR) outcome = refusal(*reply);
  }
  heard_at_ = Steady::now();
  return outcome;
}

bool PostgresConnection::is_in_transaction() const {
  return !is_broken() && PQtransactionStatus(handle_.get()) != PQTRANS_IDLE;
}

bool PostgresConnection::is_alive(Deadline deadline) {
  if (is_broken()) return false;
  // A server that stops says so; one whose machine is gone cannot.
  pollfd socket{.fd = PQsocket(handle_.get()), .events = POLLIN};
  if (::poll(&socket, 1, 0) == 0 && Steady::now() - heard_at_ < kTrustedSilence) return true;
  return run({{"SELECT 1"}}, deadline).has_value();
}

}  // namespace space::db
