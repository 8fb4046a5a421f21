// What tenants have used, and who changed what.
#include "cli/admin/commands.h"
#include "cli/output.h"

namespace space::cli {
namespace {

// "&since=…" for a time, a date, or a length of time before now. Empty if the option is not given.
Result<std::string> time_parameter(const Arguments& arguments, const std::string& option) {
  const std::optional<std::string> text = arguments.get(option);
  if (!text) return "";
  Result<Timestamp> time = parse_rfc3339(text->contains('T') ? *text : concat(*text, "T00:00:00Z"));
  if (const Result<Duration> ago = parse_duration(*text)) time = std::max(now() - *ago, Timestamp());
  if (!time)
    return fail(Code::invalid, "--", option, ": '", *text,
                "' is not like 2026-01-31, 2026-01-31T12:00:00Z or 7d");
  return concat('&', option, '=', http::percent_encode(to_rfc3339(*time)));
}

Status show_usage(const Arguments& arguments) {
  const std::string since = TRY(time_parameter(arguments, "since"));
  const std::string until = TRY(time_parameter(arguments, "until"));
  const std::string path = concat("/usage?limit=1000", since, until);
  json::value usage;
  if (const auto tenant = arguments.get("TENANT")) {
    usage = TRY(admin_call(arguments, "GET", concat("/tenants/", http::percent_encode(*tenant), path)));
  } else {
    usage = TRY(admin_list(arguments, path));
  }
  return show_items(usage,
                    {{"TENANT", "/tenant"},
                     {"SANDBOXES", "/holds/sandboxes"},
                     {"ACTIVE", "/holds/active_sandboxes"},
                     {"CPUS", "/holds/vcpus"},
                     {"MEMORY_MIB", "/holds/memory_mib"},
                     {"STORED_BYTES", "/holds/stored_bytes"},
                     {"CPU_SECONDS", "/used/vcpu_seconds"},
                     {"MIB_SECONDS", "/used/memory_mib_seconds"},
                     {"REQUESTS", "/used/requests"}},
                    arguments);
}

Status show_audit(const Arguments& arguments) {
  const std::string since = TRY(time_parameter(arguments, "since"));
  const std::string path = concat("/audit?tenant=", http::percent_encode(arguments.text("tenant")),
                                  "&key_id=", http::percent_encode(arguments.text("key")), since);
  json::value entries;
  if (since.empty()) {
    entries = value_at(TRY(admin_call(arguments, "GET", path)), "/data");
  } else {
    entries = TRY(admin_list(arguments, path));
  }
  return show_items(entries,
                    {{"TIME", "/at"},
                     {"TENANT", "/tenant"},
                     {"KEY", "/key_id"},
                     {"OUTCOME", "/outcome"},
                     {"ACTION", "/action"},
                     {"DETAIL", "/detail"}},
                    arguments);
}

}  // namespace

std::vector<CommandSpec> admin_usage_commands() {
  return {
      {.name = "usage",
       .summary = "Show what tenants hold, and what they have used",
       .operands = {{"TENANT", "Only this tenant", Operand::Count::optional}},
       .options = client_options({{"since", "TIME", "From this date or time, or this long ago, such as 30d"},
                                  {"until", "TIME", "Up to this one"}}),
       .run = show_usage},
      {.name = "audit",
       .summary = "Show who changed what, newest first",
       .options = client_options({{"tenant", "NAME", "Only what was done to this tenant"},
                                  {"key", "KEY_ID", "Only what this key did"},
                                  {"since", "TIME", "All from this time on, in place of the last 100"}}),
       .run = show_audit}};
}

}  // namespace space::cli
