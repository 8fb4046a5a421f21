#include "control/sessions.h"

#include "base/digest.h"
#include "base/ids.h"
#include "base/log.h"
#include "control/rules.h"

namespace space::control {
namespace {

constexpr std::string_view kTokenPrefix = "dpt_";
constexpr size_t kTokenBytes = 32;

bool runs_a_process(SessionKind kind) {
  return kind == SessionKind::process || kind == SessionKind::terminal;
}

Status check_session_id(std::string_view id) {
  for (const auto kind :
       {SessionKind::process, SessionKind::terminal, SessionKind::file_watch, SessionKind::port}) {
    if (is_id(id_prefix(kind), id)) return {};
  }
  return invalid_field("session_id", "is malformed");
}

Status check_port_open(const node::Sandbox& sandbox, uint16_t port) {
  if (port == 0) return invalid_field("port", "must be from 1 to 65535");
  for (const node::Exposure& exposure : sandbox.record().exposures) {
    if (exposure.port == port && !exposure.open)
      return fail(Code::forbidden, "port ", port, " has been closed");
  }
  return {};
}

std::string issue_token(Session& session) {
  std::string token = concat(kTokenPrefix, to_hex(random_bytes(kTokenBytes)));
  session.token_hash = to_hex(sha256(token));
  session.token_expires_at = std::min(now() + limits::kAttachTokenTime, session.expires_at);
  return token;
}

}  // namespace

std::string_view id_prefix(SessionKind kind) {
  constexpr std::array<std::string_view, 4> kPrefixes = {"proc_", "term_", "watch_", "port_"};
  return kPrefixes.at(static_cast<size_t>(kind));
}

Status Sessions::save(const Session& session) {
  return database_.execute(
      "INSERT INTO sessions VALUES ($1, $2, $3, $4, $5, $6, $7) "
      "ON CONFLICT (id) DO UPDATE SET token_hash = $5, record = $7",
      {session.id, session.tenant, session.sandbox_id, enum_name(session.target.kind), session.token_hash,
       session.expires_at, encode_json(session)});
}

Result<Session> Sessions::change(const std::string& id, const std::function<Status(Session&)>& edit) {
  const std::scoped_lock lock(mutex_);
  Session session = TRY(
      database_.record<Session>(concat("session ", id), "SELECT record FROM sessions WHERE id = $1", {id}));
  TRY(edit(session));
  session.updated_at = now();
  TRY(save(session));
  return session;
}

Result<SessionWithToken> Sessions::create(const Principal& principal, const std::string& sandbox_id,
                                          const std::string& id, const SessionTarget& target) {
  const node::SandboxPtr sandbox = TRY(sandboxes_.find(principal, sandbox_id));
  if (runs_a_process(target.kind)) TRY(check_command(target.command));
  if (target.kind == SessionKind::file_watch) TRY(check_path("path", target.path));
  if (target.kind == SessionKind::port) TRY(check_port_open(*sandbox, target.port));
  TRY(sandbox->use(runs_a_process(target.kind) ? node::Activity::command : node::Activity::access));

  const Timestamp at = now();
  SessionWithToken made{.session = {.id = id,
                                    .tenant = principal.tenant,
                                    .sandbox_id = sandbox_id,
                                    .target = target,
                                    .created_at = at,
                                    .updated_at = at,
                                    .expires_at = at + limits::kSessionTime}};
  made.token = issue_token(made.session);
  TRY(save(made.session));
  return made;
}

Result<Session> Sessions::get(const Principal& principal, const std::string& sandbox_id,
                              const std::string& id) {
  TRY(sandboxes_.find(principal, sandbox_id));
  TRY(check_session_id(id));
  return database_.record<Session>(concat("session ", id),
                                   "SELECT record FROM sessions WHERE id = $1 AND sandbox_id = $2",
                                   {id, sandbox_id});
}

Result<std::vector<Session>> Sessions::list(const Principal& principal, const std::string& sandbox_id,
                                            std::optional<SessionKind> kind, const std::string& before_id,
                                            size_t limit) {
  TRY(sandboxes_.find(principal, sandbox_id));
  return database_.records<Session>(
      "SELECT record FROM sessions WHERE sandbox_id = $1 AND ($2 = '' OR kind = $2) AND ($3 = '' OR id < $3) "
      "ORDER BY id DESC LIMIT $4",
      {sandbox_id, kind ? enum_name(*kind) : std::string_view(""), before_id, static_cast<int64_t>(limit)});
}

Result<SessionWithToken> Sessions::renew_token(const Principal& principal, const std::string& sandbox_id,
                                               const std::string& id) {
  TRY(get(principal, sandbox_id, id));
  SessionWithToken renewed;
  renewed.session = TRY(change(id, [&](Session& session) -> Status {
    if (session.state == SessionState::revoked || session.expires_at <= now()) {
      return Failure(
          Error{Code::conflict, concat("session ", id, " has ended"), {{"reason", "session_ended"}}});
    }
    renewed.token = issue_token(session);
    return {};
  }));
  return renewed;
}

Result<Session> Sessions::revoke(const Principal& principal, const std::string& sandbox_id,
                                 const std::string& id) {
  TRY(get(principal, sandbox_id, id));
  return change(id, [&](Session& session) -> Status {
    session.state = SessionState::revoked;
    if (const auto revocation = revocations_[id].lock()) revocation->request_stop();
    return {};
  });
}

Result<Sessions::Attachment> Sessions::authorize(const std::string& id, std::string_view token) {
  TRY(check_session_id(id));
  if (token.empty()) return fail(Code::unauthorized, "the session's attach token is missing");
  if (!token.starts_with(kTokenPrefix) || token.size() != kTokenPrefix.size() + (2 * kTokenBytes)) {
    return fail(Code::invalid, "this is not an attach token; the data plane does not take API keys");
  }
  const std::scoped_lock lock(mutex_);
  const auto found = TRY(database_.records<Session>("SELECT record FROM sessions WHERE token_hash = $1",
                                                    {to_hex(sha256(token))}));
  if (found.empty() || found[0].token_expires_at <= now()) {
    return fail(Code::unauthorized, "the attach token has expired or been replaced");
  }
  const Session& session = found[0];
  if (session.id != id) return fail(Code::forbidden, "the attach token is another session's");
  if (session.state == SessionState::revoked) return fail(Code::forbidden, "session ", id, " was revoked");
  node::SandboxPtr sandbox = TRY(sandboxes_.find({.tenant = session.tenant}, session.sandbox_id));

  auto revocation = revocations_[id].lock();
  if (!revocation) revocations_[id] = revocation = std::make_shared<std::stop_source>();
  return Attachment{session, std::move(sandbox), std::move(revocation)};
}

Status Sessions::note_attached(const Attachment& attachment) {
  TRY(change(attachment.session.id, [](Session& session) -> Status {
    if (session.state == SessionState::pending || session.state == SessionState::failed)
      session.state = SessionState::open;
    ++session.attachments;
    // Once the agent has the command, its variables need not lie in the database.
    session.target.command.env.clear();
    return {};
  }));
  return {};
}

void Sessions::note_ended(const Attachment& attachment, SessionState state) {
  const auto end = [&](Session& session) -> Status {
    if (session.state != SessionState::revoked) session.state = state;
    return {};
  };
  log::if_failed(change(attachment.session.id, end), attachment.session.id);
}

Result<node::ProcessStream> Sessions::open_process(const Attachment& attachment, uint64_t after_seq) {
  const Session& session = attachment.session;
  const bool started = session.attachments > 0;
  auto stream =
      started ? node::ProcessStream::attach(attachment.sandbox, {.id = session.id, .after_seq = after_seq})
              : node::ProcessStream::start(attachment.sandbox, session.id, session.target.command);
  if (stream) TRY(note_attached(attachment));
  if (!stream && !started && stream.error().code != Code::conflict)
    note_ended(attachment, SessionState::failed);
  return stream;
}

Status Sessions::forget_old() {
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(revocations_, [](const auto& entry) { return entry.second.expired(); });
  }
  return database_.execute("DELETE FROM sessions WHERE expires_at < $1", {now() - limits::kIdempotencyTime});
}

Result<PortConnection> connect_port(node::Sandbox& sandbox, uint16_t port, bool reaches_loopback) {
  TRY(check_port_open(sandbox, port));
  node::Sandbox::Use use = TRY(sandbox.use(node::Activity::access));
  auto call = TRY(use.agent().begin(protocol::ConnectPort{port, reaches_loopback}));
  TRY(call.channel().receive_message<protocol::Nothing>(after(limits::kAgentCallTime)));
  return PortConnection{std::move(use), std::move(call).into_stream()};
}

}  // namespace space::control
