#include "control/rules.h"

#include "base/limits.h"
#include "control/sql_ledger.h"

namespace space::control {
namespace {

Status check_range(std::string_view field, uint64_t value, uint64_t least, uint64_t most) {
  if (value >= least && value <= most) return {};
  return invalid_field(field, concat("must be from ", least, " to ", most));
}

Status check_at_most(std::string_view field, size_t amount, size_t limit, std::string_view unit) {
  if (amount <= limit) return {};
  return invalid_field(field, concat("must have at most ", limit, ' ', unit));
}

bool is_variable_name(std::string_view name) {
  const auto is_letter = [](char c) { return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  return !name.empty() && is_letter(name.front()) &&
         std::ranges::all_of(name, [&](char c) { return is_letter(c) || (c >= '0' && c <= '9'); });
}

}  // namespace

Failure invalid_field(std::string_view field, std::string_view problem) {
  return Failure(Error{.code = Code::invalid,
                       .message = concat(field, ' ', problem),
                       .details = {{"field", std::string(field)}}});
}

Status check_text(std::string_view field, std::string_view text, size_t limit) {
  if (text.contains('\0')) return invalid_field(field, "must not hold a NUL");
  return check_at_most(field, text.size(), limit, "bytes");
}

Status check_path(std::string_view field, std::string_view path) {
  if (path.empty()) return invalid_field(field, "must not be empty");
  if (to_valid_utf8(path) != path) return invalid_field(field, "must be UTF-8");
  return check_text(field, path, limits::kPathBytes);
}

Status check_environment(const protocol::Environment& env) {
  TRY(check_at_most("env", env.size(), limits::kEnvEntries, "entries"));
  size_t total = 0;
  for (const auto& [name, value] : env) {
    if (name.empty() || name.contains('='))
      return invalid_field("env", "must not have a name that is empty or holds '='");
    TRY(context(check_text("env", name, limits::kEnvKeyBytes), "a name"));
    TRY(context(check_text("env", value, limits::kEnvValueBytes), "the value of ", name));
    total += name.size() + value.size();
  }
  return check_at_most("env", total, limits::kEnvBytes, "bytes in all");
}

Status check_metadata(const json::object& metadata) {
  TRY(check_at_most("metadata", metadata.size(), limits::kMetadataEntries, "entries"));
  size_t total = 0;
  for (const auto& entry : metadata) {
    const std::string_view name = entry.key();
    if (name.empty()) return invalid_field("metadata", "must not have an empty key");
    TRY(context(check_text("metadata", name, limits::kMetadataKeyBytes), "a key"));
    if (!entry.value().is_string() && !entry.value().is_int64() && !entry.value().is_bool()) {
      return invalid_field("metadata",
                           concat("must hold strings, whole numbers and booleans, which ", name, " is not"));
    }
    const std::string text = metadata_text(entry.value());
    TRY(context(check_text("metadata", text, limits::kMetadataValueBytes), "the value of ", name));
    total += name.size() + text.size();
  }
  return check_at_most("metadata", total, limits::kMetadataBytes, "bytes in all");
}

Status check_resources(const node::Resources& resources, uint64_t image_bytes) {
  TRY(check_range("resources.vcpu", resources.vcpu, 1, limits::kMaxVcpus));
  TRY(check_range("resources.memory_mib", resources.memory_mib, limits::kMinMemoryMib,
                  limits::kMaxMemoryMib));
  return check_range("resources.disk_mib", resources.disk_mib, (image_bytes + kMiB - 1) / kMiB,
                     limits::kMaxDiskMib);
}

Status check_lifecycle(const node::Lifecycle& lifecycle) {
  return check_at_most("auto_lifecycle", lifecycle.stages.size(), limits::kLifecycleStages, "stages");
}

Status check_rolling(const node::RollingPolicy& policy) {
  if (policy.interval >= limits::kShortestSnapshotInterval) return {};
  return invalid_field("snapshots.interval",
                       concat("must be at least ", format_duration(limits::kShortestSnapshotInterval)));
}

Status check_command(const protocol::Command& command) {
  if (command.argv.empty() || command.argv.front().empty())
    return invalid_field("command", "must name a program");
  TRY(check_at_most("command", command.argv.size(), limits::kArguments, "arguments"));
  TRY(check_text("command", join(command.argv, ""), limits::kArgumentBytes));
  TRY(check_text("cwd", command.cwd, limits::kPathBytes));
  TRY(check_text("user", command.user, limits::kNameBytes));
  TRY(check_text("tag", command.tag, limits::kNameBytes));
  TRY(check_environment(command.env));
  for (const auto& [name, value] : command.env) {
    if (!is_variable_name(name))
      return invalid_field("env", concat("has '", name, "', which is not a variable's name"));
  }
  if (command.terminal && (command.terminal->cols == 0 || command.terminal->rows == 0)) {
    return invalid_field("pty", "must have cols and rows from 1 to 65535");
  }
  return {};
}

Status check_signal(int64_t signal) {
  return check_range("signal", static_cast<uint64_t>(signal), 1, 64);
}

Status check_label(std::string_view label) {
  if (label.empty() || label.starts_with(node::kSnapshotIdPrefix)) {
    return invalid_field("label", concat("must not be empty or start with ", node::kSnapshotIdPrefix));
  }
  return check_text("label", label, limits::kNameBytes);
}

}  // namespace space::control
