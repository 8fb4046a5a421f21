// What the host asks of the guest agent. A request names its verb and its reply.
//
// Agents live on inside old snapshots, so these only grow: add verbs, and members whose default means what
// their absence did. An agent answers an unknown verb with failed_precondition.
//
// Throughout, an empty `user` is the sandbox's default user, and "~" and relative paths start at that
// user's home.
#pragma once

#include <boost/describe.hpp>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"

namespace space::protocol {

inline constexpr uint32_t kVersion = 1;

using Environment = std::map<std::string, std::string>;

struct Nothing {};
BOOST_DESCRIBE_STRUCT(Nothing, (), ())

#define SPACE_VERB(name, ReplyType)               \
  static constexpr std::string_view kVerb = name; \
  using Reply = ReplyType

// The machine

struct Greeting {
  uint32_t version = 0;
};
BOOST_DESCRIBE_STRUCT(Greeting, (), (version))

// Sent after every boot and restore, before any user's request. Drops all other connections.
struct Greet {
  SPACE_VERB("greet", Greeting);
  Timestamp time;
  std::string entropy_hex;
  std::string sandbox_id;
  std::string hostname;
  Environment env;  // Of every command, beneath the command's own.
  std::string default_user;
  std::string default_cwd;      // Empty for the user's home.
  std::string trusted_cas_pem;  // Added to what the guest's tools trust.
};
BOOST_DESCRIBE_STRUCT(Greet, (),
                      (time, entropy_hex, sandbox_id, hostname, env, default_user, default_cwd,
                       trusted_cas_pem))

// Sent after a pause.
struct SetClock {
  SPACE_VERB("set_clock", Nothing);
  Timestamp time;
};
BOOST_DESCRIBE_STRUCT(SetClock, (), (time))

// Writes the page cache to the disk.
struct Sync {
  SPACE_VERB("sync", Nothing);
};
BOOST_DESCRIBE_STRUCT(Sync, (), ())

struct Usage {
  uint64_t cpu_usage_usec = 0;
  uint64_t memory_total = 0;
  uint64_t memory_used = 0;
  uint64_t memory_cached = 0;
  uint64_t disk_total = 0;
  uint64_t disk_used = 0;
  uint64_t pids_max = 0;
  uint64_t pids_current = 0;
  uint64_t network_tx_bytes = 0;
  uint64_t network_rx_bytes = 0;
  uint32_t running_commands = 0;
  std::optional<Duration> since_last_command;  // Since the latest one ended.
};
BOOST_DESCRIBE_STRUCT(Usage, (),
                      (cpu_usage_usec, memory_total, memory_used, memory_cached, disk_total, disk_used,
                       pids_max, pids_current, network_tx_bytes, network_rx_bytes, running_commands,
                       since_last_command))

struct GetUsage {
  SPACE_VERB("get_usage", Usage);
};
BOOST_DESCRIBE_STRUCT(GetUsage, (), ())

// After the reply the connection carries that port's raw bytes. A closed port is unavailable.
struct ConnectPort {
  SPACE_VERB("connect_port", Nothing);
  uint16_t port = 0;
  bool reaches_loopback = true;
};
BOOST_DESCRIBE_STRUCT(ConnectPort, (), (port, reaches_loopback))

// Processes

struct TerminalSize {
  uint16_t cols = 0;
  uint16_t rows = 0;
};
BOOST_DESCRIBE_STRUCT(TerminalSize, (), (cols, rows))

struct Command {
  std::vector<std::string> argv;
  std::string cwd;
  Environment env;
  std::string user;
  bool open_stdin = false;  // Otherwise it is at its end.
  std::optional<TerminalSize> terminal;
  std::optional<Duration> timeout;  // Then the process group is killed.
  std::string tag;
};
BOOST_DESCRIBE_STRUCT(Command, (), (argv, cwd, env, user, open_stdin, terminal, timeout, tag))

enum class Ending : uint8_t { exited, signaled, timed_out };
BOOST_DESCRIBE_ENUM(Ending, exited, signaled, timed_out)

struct Exit {
  Ending ending = Ending::exited;
  int code = 0;  // The real one, 128 + signal, or 124 after a timeout.
  int signal = 0;
  bool out_of_memory = false;
  Timestamp at;
};
BOOST_DESCRIBE_STRUCT(Exit, (), (ending, code, signal, out_of_memory, at))

struct Process {
  std::string id;
  int pid = 0;
  Command command;  // With the user and cwd that it really got.
  Timestamp started_at;
  uint64_t last_seq = 0;  // Of its output so far.
  std::optional<Exit> exit;
};
BOOST_DESCRIBE_STRUCT(Process, (), (id, pid, command, started_at, last_seq, exit))

// An id that the agent knows starts nothing, so the call may be repeated. With `attach`, the reply is
// followed by what follows AttachProcess.
struct StartProcess {
  SPACE_VERB("start_process", Process);
  std::string id;
  Command command;
  bool attach = false;
};
BOOST_DESCRIBE_STRUCT(StartProcess, (), (id, command, attach))

// The reply is followed by output frames, then a message frame with the Exit. Their numbers count from 1
// over both streams, and jump where the journal has dropped output. Without `follow`, an end frame comes
// in place of waiting for more.
struct AttachProcess {
  SPACE_VERB("attach_process", Process);
  std::string id;
  uint64_t after_seq = 0;
  bool follow = true;
};
BOOST_DESCRIBE_STRUCT(AttachProcess, (), (id, after_seq, follow))

// Finds recently ended ones too.
struct GetProcess {
  SPACE_VERB("get_process", Process);
  std::string id;
};
BOOST_DESCRIBE_STRUCT(GetProcess, (), (id))

// In id order.
struct ListProcesses {
  SPACE_VERB("list_processes", std::vector<Process>);
  bool include_ended = false;
};
BOOST_DESCRIBE_STRUCT(ListProcesses, (), (include_ended))

// To its process group. One that has ended is not_found.
struct SignalProcess {
  SPACE_VERB("signal_process", Nothing);
  std::string id;
  int signal = 0;
};
BOOST_DESCRIBE_STRUCT(SignalProcess, (), (id, signal))

// One data frame follows the request. The reply comes once the process's stdin or terminal has taken it.
struct WriteInput {
  SPACE_VERB("write_input", Nothing);
  std::string id;
};
BOOST_DESCRIBE_STRUCT(WriteInput, (), (id))

struct CloseInput {
  SPACE_VERB("close_input", Nothing);
  std::string id;
};
BOOST_DESCRIBE_STRUCT(CloseInput, (), (id))

struct ResizeTerminal {
  SPACE_VERB("resize_terminal", Nothing);
  std::string id;
  TerminalSize size;
};
BOOST_DESCRIBE_STRUCT(ResizeTerminal, (), (id, size))

// Files

// Whose home and whose rights a file request uses. What it makes belongs to that user either way.
struct Actor {
  std::string user;
  bool with_root_rights = false;
};
BOOST_DESCRIBE_STRUCT(Actor, (), (user, with_root_rights))

enum class FileType : uint8_t { file, directory, symlink, other };
BOOST_DESCRIBE_ENUM(FileType, file, directory, symlink, other)

// A file's extended attributes whose names start with the prefix, less the prefix.
using FileMetadata = std::map<std::string, std::string>;
inline constexpr std::string_view kFileMetadataPrefix = "user.e2b.";
inline constexpr size_t kFileMetadataBytes = 4096;

struct FileEntry {
  std::string path;  // Absolute.
  FileType type = FileType::other;
  uint64_t size = 0;
  uint32_t mode = 0;  // Permission bits.
  Timestamp modified_at;
  uint32_t uid = 0;
  uint32_t gid = 0;
  std::string owner;
  std::string group;
  uint64_t link_count = 0;
  std::optional<std::string> symlink_target;
  // Where a symlink leads in the end, if anywhere.
  std::optional<std::string> resolved_path;
  FileType resolved_type = FileType::other;
  FileMetadata metadata;
};
BOOST_DESCRIBE_STRUCT(FileEntry, (),
                      (path, type, size, mode, modified_at, uid, gid, owner, group, link_count,
                       symlink_target, resolved_path, resolved_type, metadata))

// Does not follow a final symlink.
struct StatFile {
  SPACE_VERB("stat_file", FileEntry);
  Actor actor;
  std::string path;
};
BOOST_DESCRIBE_STRUCT(StatFile, (), (actor, path))

// Sorted by name, depth first. More than limits::kListedEntries is too_large.
struct ListFolder {
  SPACE_VERB("list_folder", std::vector<FileEntry>);
  Actor actor;
  std::string path;
  uint32_t depth = 1;
};
BOOST_DESCRIBE_STRUCT(ListFolder, (), (actor, path, depth))

// The reply is followed by data frames, then an end or an error frame.
struct ReadFile {
  SPACE_VERB("read_file", FileEntry);
  Actor actor;
  std::string path;
  uint64_t offset = 0;
  std::optional<uint64_t> length;
};
BOOST_DESCRIBE_STRUCT(ReadFile, (), (actor, path, offset, length))

// After the reply the host sends data frames and an end frame, and gets the file's FileEntry. Unless it
// appends, the file is replaced whole or not at all. An error may come at any time, and ends the connection.
struct WriteFile {
  SPACE_VERB("write_file", Nothing);
  Actor actor;
  std::string path;
  bool append = false;
  bool parents = false;
  std::optional<uint32_t> mode;  // By default that of the file it replaces, or 0644.
  FileMetadata metadata;
};
BOOST_DESCRIBE_STRUCT(WriteFile, (), (actor, path, append, parents, mode, metadata))

// As ReadFile, with a tar archive of what a folder holds.
struct ReadArchive {
  SPACE_VERB("read_archive", FileEntry);
  Actor actor;
  std::string path;
};
BOOST_DESCRIBE_STRUCT(ReadArchive, (), (actor, path))

// As WriteFile, with a tar archive to unpack into a folder, which is made if it is missing.
struct WriteArchive {
  SPACE_VERB("write_archive", Nothing);
  Actor actor;
  std::string path;
};
BOOST_DESCRIBE_STRUCT(WriteArchive, (), (actor, path))

// With `parents`, a folder that is already there succeeds.
struct MakeFolder {
  SPACE_VERB("make_folder", FileEntry);
  Actor actor;
  std::string path;
  bool parents = true;
};
BOOST_DESCRIBE_STRUCT(MakeFolder, (), (actor, path, parents))

// A missing path succeeds.
struct RemovePath {
  SPACE_VERB("remove_path", Nothing);
  Actor actor;
  std::string path;
  bool recursive = false;
};
BOOST_DESCRIBE_STRUCT(RemovePath, (), (actor, path, recursive))

struct RenamePath {
  SPACE_VERB("rename_path", FileEntry);
  Actor actor;
  std::string from;
  std::string to;
  bool parents = false;  // Of `to`.
};
BOOST_DESCRIBE_STRUCT(RenamePath, (), (actor, from, to, parents))

// Watches

enum class Change : uint8_t { created, modified, removed, renamed, chmod, unknown };
BOOST_DESCRIBE_ENUM(Change, created, modified, removed, renamed, chmod, unknown)

struct FileEvent {
  std::string path;  // Absolute.
  Change kind = Change::unknown;
  std::optional<FileEntry> entry;
};
BOOST_DESCRIBE_STRUCT(FileEvent, (), (path, kind, entry))

struct WatchOptions {
  bool with_entries = false;
  bool uploads_chmod = false;  // An upload's setting of the owner and mode is an event of its own.
};
BOOST_DESCRIBE_STRUCT(WatchOptions, (), (with_entries, uploads_chmod))

// The reply, the watched folder, is followed by a FileEvent message for each change, until the host hangs up.
struct WatchFolder {
  SPACE_VERB("watch_folder", FileEntry);
  Actor actor;
  std::string path;
  bool recursive = false;
  WatchOptions options;
};
BOOST_DESCRIBE_STRUCT(WatchFolder, (), (actor, path, recursive, options))

// As WatchFolder, but the agent keeps the watch, and its events, until they are asked for.
struct KeepWatch {
  SPACE_VERB("keep_watch", Nothing);
  std::string id;
  Actor actor;
  std::string path;
  bool recursive = false;
  WatchOptions options;
};
BOOST_DESCRIBE_STRUCT(KeepWatch, (), (id, actor, path, recursive, options))

struct WatchEvents {
  std::string root;
  std::vector<FileEvent> events;
};
BOOST_DESCRIBE_STRUCT(WatchEvents, (), (root, events))

// Each event is given once.
struct PollWatch {
  SPACE_VERB("poll_watch", WatchEvents);
  std::string id;
};
BOOST_DESCRIBE_STRUCT(PollWatch, (), (id))

struct DropWatch {
  SPACE_VERB("drop_watch", Nothing);
  std::string id;
};
BOOST_DESCRIBE_STRUCT(DropWatch, (), (id))

struct Tracking {
  bool monitoring_enabled = false;
  std::optional<Timestamp> observed_since;
};
BOOST_DESCRIBE_STRUCT(Tracking, (), (monitoring_enabled, observed_since))

// Has the agent remember which files change, with nobody attached.
struct TrackChanges {
  SPACE_VERB("track_changes", Tracking);
  bool enabled = true;
  std::vector<std::string> roots;  // By default the default user's home and /tmp.
  std::vector<std::string> include_globs;
  std::vector<std::string> exclude_globs;
  bool use_default_excludes = true;
};
BOOST_DESCRIBE_STRUCT(TrackChanges, (), (enabled, roots, include_globs, exclude_globs, use_default_excludes))

struct ChangedFile {
  std::string path;
  std::string root;
  Timestamp last_modified_at;
  std::vector<Change> kinds;
};
BOOST_DESCRIBE_STRUCT(ChangedFile, (), (path, root, last_modified_at, kinds))

struct Changes {
  Tracking tracking;
  std::vector<ChangedFile> files;
  std::optional<Timestamp> retained_since;
  uint64_t cursor = 0;
  bool overflowed = false;
};
BOOST_DESCRIBE_STRUCT(Changes, (), (tracking, files, retained_since, cursor, overflowed))

struct ListChanges {
  SPACE_VERB("list_changes", Changes);
  Timestamp since;
  uint64_t after_cursor = 0;
};
BOOST_DESCRIBE_STRUCT(ListChanges, (), (since, after_cursor))

#undef SPACE_VERB

}  // namespace space::protocol
