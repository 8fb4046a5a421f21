// Requests that follow changes to files: streamed, kept for polling, or tracked as a set of paths.
#pragma once

#include "protocol/file_messages.h"

namespace space::protocol {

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

}  // namespace space::protocol
