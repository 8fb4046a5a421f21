#include "sandboxes/guest/past.h"

#include "protocol/file_walk.h"
#include "tenants/admission.h"

namespace space::sandboxes {
namespace {

using protocol::FileType;

// One guest's listing, read an entry at a time.
class Walk {
 public:
  static Result<Walk> begin(machines::Machine& machine, const std::string& root) {
    return Walk(TRY(machine.agent().begin(protocol::WalkFiles{root})));
  }

  Status start() {
    TRY(call_.channel().receive_message<protocol::Nothing>(after(limits::kAgentCallTime)));
    return advance();
  }

  // Valid until the next advance.
  std::string_view header() const { return entry_.substr(0, protocol::kWalkHeaderBytes); }
  std::string_view path() const { return entry_.substr(protocol::kWalkHeaderBytes); }
  FileType type() const { return std::min(static_cast<FileType>(entry_.front()), FileType::other); }
  bool done() const { return entry_.empty(); }

  Status advance() {
    if (++entries_ > limits::kComparedFiles) {
      return fail(Code::invalid, "there are more than ", limits::kComparedFiles,
                  " files to compare; give a narrower path");
    }
    if (unread_.empty()) {
      const protocol::Frame frame = TRY(call_.channel().receive(after(limits::kAgentCallTime)));
      entry_ = {};
      if (frame.kind == protocol::FrameKind::end) return {};
      unread_ = frame.bytes;
    }
    const size_t end = unread_.find('\0', protocol::kWalkHeaderBytes);
    if (end == std::string_view::npos) return fail(Code::internal, "the guest sent a malformed listing");
    entry_ = unread_.substr(0, end);
    unread_.remove_prefix(end + 1);
    return {};
  }

 private:
  explicit Walk(protocol::AgentClient::Dialogue call) : call_(std::move(call)) {}

  protocol::AgentClient::Dialogue call_;
  std::string_view unread_;
  std::string_view entry_;
  size_t entries_ = 0;
};

// Depth-first order is byte order with '/' ahead of every other byte.
bool comes_before(std::string_view first, std::string_view second) {
  const auto rank = [](char c) { return c == '/' ? 0 : static_cast<unsigned char>(c); };
  return std::ranges::lexicographical_compare(first, second, {}, rank, rank);
}

Result<Differences> merge(Walk& then, Walk& present) {
  Differences found;
  size_t bytes = 0;
  const auto note = [&](const Walk& walk, Difference::Change change) {
    bytes += walk.path().size();
    found.truncated = found.changes.size() == limits::kListedDifferences || bytes > 2 * limits::kPageBytes;
    if (!found.truncated) found.changes.push_back({std::string(walk.path()), change, walk.type()});
  };
  while (!(then.done() && present.done()) && !found.truncated) {
    if (present.done() || (!then.done() && comes_before(then.path(), present.path()))) {
      note(then, Difference::Change::removed);
      TRY(then.advance());
    } else if (then.done() || then.path() != present.path()) {
      note(present, Difference::Change::added);
      TRY(present.advance());
    } else {
      if (then.header() != present.header()) note(present, Difference::Change::changed);
      TRY(then.advance());
      TRY(present.advance());
    }
  }
  return found;
}

// The guest's listing leaves these out, since its agent writes to them too. But so can its user.
constexpr std::array<std::string_view, 3> kSharedWithTheAgent = {"/etc/hosts", "/etc/ld.so.preload",
                                                                 "/etc/ssl/certs/ca-certificates.crt"};
constexpr uint64_t kSharedFileBytes = 16 * kMiB;

// None if it has no line of the user's. Both guests were greeted alike, but for two lines of the agent's.
Result<std::optional<std::string>> users_part_of(machines::Machine& machine, std::string_view path) {
  const Deadline deadline = after(limits::kAgentCallTime);
  auto call = TRY(machine.agent().begin(
      protocol::ReadFile{.actor = {"0"}, .path = std::string(path), .length = kSharedFileBytes}));
  if (const auto file = call.channel().receive_message<protocol::FileEntry>(deadline); !file) {
    if (call.channel().broken() || file.error().code == Code::timed_out) return Failure(file.error());
    return std::nullopt;
  }
  std::string bytes;
  for (protocol::Frame frame;
       (frame = TRY(call.channel().receive(deadline))).kind != protocol::FrameKind::end;) {
    bytes += frame.bytes;
    if (bytes.size() > kSharedFileBytes || Steady::now() > deadline)
      return fail(Code::internal, "the guest did not end ", path);
  }
  std::string kept;
  for (const std::string_view line : split(bytes, '\n')) {
    if (!line.empty() && !line.ends_with(" # this sandbox") && line != protocol::kTrustLibrary)
      kept += concat(line, '\n');
  }
  if (kept.empty()) return std::nullopt;
  return kept;
}

Status add_shared_files(machines::Machine& then, machines::Machine& present, const std::string& root,
                        Differences& found) {
  const std::string folder = (fs::path(root).lexically_normal() / "").native();
  for (const std::string_view path : kSharedWithTheAgent) {
    if (!concat(path, '/').starts_with(folder)) continue;
    const std::optional<std::string> before = TRY(users_part_of(then, path));
    const std::optional<std::string> later = TRY(users_part_of(present, path));
    if (before == later) continue;
    Difference::Change change = later ? Difference::Change::changed : Difference::Change::removed;
    if (!before) change = Difference::Change::added;
    const auto place = std::ranges::find_if(
        found.changes, [&](const Difference& other) { return comes_before(path, other.path); });
    found.changes.insert(place, {std::string(path), change, FileType::file});
  }
  return {};
}

Result<machines::MachinePtr> view_of_present(Past& past, Sandbox& sandbox) {
  if (Result<machines::MachinePtr> running = sandbox.observe()) return running;
  return past.open_viewer(TRY(sandbox.snapshot(sandbox.take_turn(), snapshots::SnapshotCause::rolling)));
}

// It has a copy of a tenant's disk, so it must not outlive that tenant's key.
struct WatchedViewer {
  WatchedViewer(const tenants::Admission& admission, const std::string& tenant,
                const machines::MachinePtr& viewer)
      : machine(viewer), watch(250ms, [&admission, tenant, viewer] {
          if (!admission.check_key(tenant, tenants::Work::under_way)) viewer->destroy();
        }) {}

  machines::MachinePtr machine;
  Periodic watch;
};

}  // namespace

Result<machines::MachinePtr> Past::open_viewer(const snapshots::SnapshotRef& snapshot) {
  snapshots::Origin origin = snapshot->record().origin;
  origin.resources.vcpu = 1;
  origin.resources.memory_mib = limits::kMinMemoryMib;
  const machines::Capacity::Reservation reservation = TRY(capacity_.admit(origin.resources.memory_mib));
  const fs::path files = TRY(snapshots_.files(snapshot));
  machines::MachinePtr viewer = TRY(machines_.boot(files, catalog_.kernel(), origin.resources, reservation));
  const auto watched = std::make_shared<WatchedViewer>(admission_, snapshot->record().tenant, viewer);
  TRY(viewer->greet(snapshot->record().sandbox_id, origin));
  return machines::MachinePtr(watched, viewer.get());
}

Result<Differences> Past::compare(const snapshots::SnapshotRef& then, Sandbox& sandbox,
                                  const std::string& root) {
  const machines::MachinePtr old_machine = TRY(open_viewer(then));
  const machines::MachinePtr new_machine = TRY(view_of_present(*this, sandbox));
  Walk old_files = TRY(Walk::begin(*old_machine, root));
  Walk new_files = TRY(Walk::begin(*new_machine, root));
  TRY(old_files.start());
  TRY(new_files.start());
  Differences found = TRY(merge(old_files, new_files));
  if (!found.truncated) TRY(add_shared_files(*old_machine, *new_machine, root, found));
  return found;
}

}  // namespace space::sandboxes
