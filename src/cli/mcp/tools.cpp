#include "cli/mcp/tools.h"

#include <stop_token>

#include "base/digest.h"
#include "base/limits.h"
#include "cli/output.h"
#include "http/sse.h"

namespace space::cli::mcp {
namespace {

constexpr std::string_view kGroupLabel = "mcp";
constexpr int64_t kCommandSeconds = 300;

// What went wrong is mostly said first or last.
class Excerpt {
 public:
  void add(std::string_view bytes) {
    const size_t room = std::min(kHalf - start_.size(), bytes.size());
    start_ += bytes.substr(0, room);
    end_ += bytes.substr(room);
    const size_t excess = end_.size() - std::min(end_.size(), kHalf);
    end_.erase(0, excess);
    left_out_ += excess;
  }

  bool is_cut() const { return left_out_ > 0; }

  std::string text() const {
    return to_valid_utf8(
        concat(start_, is_cut() ? concat("\n[", left_out_, " bytes left out]\n") : "", end_));
  }

 private:
  static constexpr size_t kHalf = limits::kMcpTextBytes / 2;

  std::string start_;
  std::string end_;
  uint64_t left_out_ = 0;
};

Status kill_process(const Api& api, const std::string& process) {
  Api second = TRY(api.another());
  TRY(second.post(process + ":kill", nullptr));
  return {};
}

// Runs a command to its end, and kills it if cancelled. Of a long output it gives the start and the end.
Result<json::object> run_to_end(Api& api, const std::string& sandbox, const json::object& command,
                                const std::stop_token& cancelled) {
  http::Outgoing call = Api::request("POST", sandbox + "/commands", command);
  call.headers.set("Accept", "text/event-stream");
  TRY(api.open(call));

  Excerpt out;
  Excerpt err;
  json::value ending;
  std::optional<std::stop_callback<std::function<void()>>> on_cancel;
  http::EventParser parser;
  TRY(api.read_into([&](std::string_view bytes) -> Status {
    for (const http::Event& sent : TRY(parser.feed(bytes))) {
      const json::value event = TRY(parse_json(sent.data));
      if (sent.type == "error") return Failure(error_from(event));
      if (sent.type == "process_exited") ending = event;
      if (sent.type == "stdout" || sent.type == "stderr")
        (sent.type == "stdout" ? out : err).add(TRY(from_base64(text_at(event, "/data_base64"))));
      if (sent.type != "command") continue;
      const std::string process = concat(sandbox, "/processes/", text_at(event, "/command/process_id"));
      on_cancel.emplace(cancelled, [&api, process] { std::ignore = kill_process(api, process); });
    }
    return {};
  }));
  if (ending.is_null())
    return fail(Code::unavailable, "the command's output broke off; it may still be running");
  return json::object{
      {"exit_code", number_at(ending, "/exit_code")},
      {"status", text_at(ending, "/status")},
      {"stdout", out.text()},
      {"stderr", err.text()},
      {"truncated", out.is_cut() || err.is_cut() || value_at(ending, "/output_truncated") == true},
      {"out_of_memory", value_at(ending, "/out_of_memory")}};
}

// One call of a tool.
struct Use {
  const Scope& scope;
  const json::value& arguments;
  const std::stop_token& cancelled;
  Api api;
  std::string sandbox;  // The path of the one that the arguments name.

  bool has(std::string_view name) const { return arguments.get_object().contains(name); }
  std::string text(std::string_view name) const { return text_at(arguments, concat('/', name)); }
  int64_t number(std::string_view name, int64_t otherwise) const {
    return has(name) ? number_at(arguments, concat('/', name)) : otherwise;
  }

  Result<json::value> act(std::string_view action, const json::object& body) {
    return value_at(TRY(api.complete("POST", concat(sandbox, ':', action), body)), "/result");
  }

  Result<bool> is_in_group(const std::string& sandbox_id) {
    const Result<json::value> found = api.get(sandbox_path(sandbox_id) + "?include_deleted=true");
    if (!found && (found.error().code == Code::not_found || found.error().code == Code::invalid))
      return false;
    return text_at(TRY(found), concat("/metadata/", kGroupLabel)) == scope.group;
  }
};

Result<json::object> create_in_group(Use& use) {
  json::object body = use.scope.create_body;
  if (use.has("name")) body["name"] = use.text("name");
  if (use.has("template")) body["template"] = use.text("template");
  body["metadata"].as_object()[kGroupLabel] = use.scope.group;
  const json::value operation = TRY(use.api.complete("POST", "/v1/sandboxes", body));
  return json::object{{"sandbox_id", text_at(operation, "/target_id")}};
}

Result<json::object> list_group(Use& use) {
  const std::string path =
      concat("/v1/sandboxes?metadata.", kGroupLabel, '=', http::percent_encode(use.scope.group));
  json::array sandboxes;
  for (const json::value& found : TRY(use.api.list(path))) {
    json::object shown{{"sandbox_id", text_at(found, "/id")}};
    for (const std::string_view member : {"name", "state", "template", "forked_from", "created_at"})
      shown[member] = value_at(found, concat('/', member));
    sandboxes.emplace_back(std::move(shown));
  }
  return json::object{{"sandboxes", sandboxes}};
}

Result<json::object> run_script(Use& use) {
  json::object body{{"command", json::array{"/bin/sh", "-c", use.text("command")}},
                    {"timeout", concat(use.number("timeout_seconds", kCommandSeconds), 's')}};
  if (use.has("cwd")) body["cwd"] = use.text("cwd");
  return run_to_end(use.api, use.sandbox, body, use.cancelled);
}

Result<json::object> read_piece(Use& use) {
  const int64_t offset = use.number("offset", 0);
  const json::object body{
      {"path", use.text("path")}, {"offset", offset}, {"length", limits::kMcpTextBytes + 1}};
  TRY(use.api.open(Api::request("POST", use.sandbox + "/files:read", body)));
  std::string bytes;
  TRY(use.api.read_into([&](std::string_view piece) -> Status {
    bytes += piece;
    if (bytes.size() > limits::kMcpTextBytes + 1) return fail(Code::too_large, "the sandbox sent too much");
    return {};
  }));
  const bool has_more = bytes.size() > limits::kMcpTextBytes;
  if (has_more) {
    // Not in the middle of a character.
    size_t size = limits::kMcpTextBytes;
    while (size > limits::kMcpTextBytes - 3 && (static_cast<uint8_t>(bytes[size]) & 0xC0) == 0x80) --size;
    bytes.resize(size);
  }
  const bool is_text = !bytes.contains('\0') && to_valid_utf8(bytes) == bytes;
  json::object result{{"content", is_text ? bytes : to_base64(bytes)},
                      {"encoding", is_text ? "utf-8" : "base64"}};
  if (has_more) result["next_offset"] = static_cast<uint64_t>(offset) + bytes.size();
  return result;
}

Result<json::object> write_whole(Use& use) {
  const std::string encoding = use.has("encoding") ? use.text("encoding") : "utf-8";
  if (encoding != "utf-8" && encoding != "base64")
    return fail(Code::invalid, "encoding must be utf-8 or base64");
  std::string content = use.text("content");
  if (encoding == "base64") content = TRY(context(from_base64(content), "content"));
  if (content.size() > limits::kInlineFileBytes)
    return fail(Code::too_large, "content holds more than ", limits::kInlineFileBytes / kMiB, " MiB");
  const json::value written = TRY(use.api.send(
      {.method = "PUT",
       .target =
           concat(use.sandbox, "/files/content?parents=true&path=", http::percent_encode(use.text("path"))),
       .headers = {{"Content-Type", "application/octet-stream"}},
       .body = std::move(content)}));
  return json::object{{"bytes_written", number_at(written, "/bytes_written")}};
}

// With no label, so that it goes with its sandbox.
Result<json::object> take_snapshot(Use& use) {
  const json::value result = TRY(use.act("checkpoint", {}));
  return json::object{{"snapshot_id", text_at(result, "/snapshot_id")}};
}

Result<json::object> return_to_snapshot(Use& use) {
  // The API would take any of the tenant's snapshots.
  const json::value snapshot =
      TRY(use.api.get("/v1/snapshots/" + http::percent_encode(use.text("snapshot_id"))));
  if (!TRY(use.is_in_group(text_at(snapshot, "/sandbox_id"))))
    return fail(Code::not_found, "there is no snapshot '", use.text("snapshot_id"), "'");
  const json::value result = TRY(use.act("rollback", {{"snapshot", text_at(snapshot, "/id")}}));
  json::array not_undone;
  for (const json::value& request : TRY(items_at(result, "/outside_effects/requests"))) {
    not_undone.emplace_back(
        concat(text_at(request, "/method"), ' ', text_at(request, "/host"), text_at(request, "/path")));
  }
  return json::object{{"snapshot_id", text_at(result, "/snapshot_id")},
                      {"memory_restored", value_at(result, "/recovery/memory_restored") != false},
                      {"requests_not_undone", not_undone}};
}

Result<json::object> fork_copies(Use& use) {
  const json::value result = TRY(use.act("fork", {{"count", use.number("count", 1)}}));
  json::array ids;
  json::array errors;
  for (const json::value& child : TRY(items_at(result, "/results"))) {
    const std::string id = text_at(child, "/sandbox_id");
    (id.empty() ? errors : ids).emplace_back(id.empty() ? text_at(child, "/error/message") : id);
  }
  if (ids.empty())
    return fail(Code::unavailable, "no copy started: ", text_at(result, "/results/0/error/message"));
  return json::object{{"sandbox_ids", ids}, {"errors", errors}};
}

Result<json::object> delete_for_good(Use& use) {
  TRY(use.api.complete("DELETE", use.sandbox));
  return json::object{{"deleted", true}};
}

Result<json::object> with_notice(Result<json::object> result, const std::string& notice) {
  if (result) {
    (*result)["notice"] = notice;
  } else if (!result.error().message.contains(notice)) {
    result.error().message += concat('\n', notice);
  }
  return result;
}

// The server is looked for at each call, so it may start after the MCP client.
auto within(const Scope& scope, Result<json::object> (*work)(Use&)) {
  return
      [&scope, work](const json::value& arguments, const std::stop_token& cancelled) -> Result<json::object> {
        Api api = TRY(Api::connect(scope.arguments));
        Use use{.scope = scope, .arguments = arguments, .cancelled = cancelled, .api = std::move(api)};
        use.api.tell_losses_to(nullptr);
        if (use.has("sandbox_id")) {
          const std::string id = use.text("sandbox_id");
          if (!TRY(use.is_in_group(id)))
            return fail(Code::not_found, "there is no sandbox with the id '", id,
                        "'; list_sandboxes gives the ids");
          use.sandbox = sandbox_path(id);
        }
        std::optional<Loss> latest;
        use.api.tell_losses_to([&](const Loss& loss) {
          if (scope.losses->is_news(loss)) latest = loss;
        });
        Result<json::object> result = work(use);
        return latest ? with_notice(std::move(result), latest->message) : result;
      };
}

}  // namespace

bool ToldLosses::is_news(const Loss& loss) {
  const std::scoped_lock lock(mutex_);
  return (loss.is_new || loss.at >= began_) && told_.emplace(loss.at, loss.message).second;
}

std::vector<Tool> sandbox_tools(const Scope& scope) {
  using enum Parameter::Need;
  using enum Parameter::Type;
  using enum Tool::Effect;
  const Parameter sandbox{"sandbox_id", "From create_sandbox, fork or list_sandboxes"};
  const Parameter path{"path", "Absolute, or from the user's home"};
  std::vector<Parameter> of_create{{"name", "A name for people to know it by", optional}};
  if (!scope.arguments.get("template") && !scope.arguments.get("from")) {
    of_create.push_back(
        {"template", "The default, base, is Debian with Python, Node, git, a C compiler and sudo", optional});
  }
  return {
      {"create_sandbox", "Start a Linux virtual machine. It stays until it is deleted or its time runs out.",
       of_create, adds, within(scope, create_in_group)},
      {"list_sandboxes", "List the sandboxes, newest first.", {}, reads, within(scope, list_group)},
      {"run_command",
       "Run a shell script and wait for it. Each call has a new shell, with no stdin. End a command with & "
       "to leave it running. Of a long output, the start and the end are given.",
       {sandbox,
        {"command", "A script for /bin/sh"},
        {"cwd", "The folder to run in; the default is the user's home", optional},
        {"timeout_seconds", concat("It is killed after this long; the default is ", kCommandSeconds),
         optional, integer}},
       destroys,
       within(scope, run_script)},
      {"read_file",
       "Read a file: text as it is, and anything else in base64. If there is more, the result has "
       "next_offset.",
       {sandbox, path, {"offset", "The byte to start at", optional, integer}},
       reads,
       within(scope, read_piece)},
      {"write_file",
       "Write a whole file, and make its missing folders.",
       {sandbox, path, {"content", "All of it"}, {"encoding", "utf-8 (the default) or base64", optional}},
       destroys,
       within(scope, write_whole)},
      {"snapshot",
       "Save a sandbox's files, memory and running processes, for rollback. Take one before a risky step.",
       {sandbox},
       adds,
       within(scope, take_snapshot)},
      {"rollback",
       "Take a sandbox's files, memory and processes back to a snapshot. What it sent over the network stays "
       "sent.",
       {sandbox, {"snapshot_id", "From snapshot"}},
       destroys,
       within(scope, return_to_snapshot)},
      {"fork",
       "Copy a sandbox with its running processes, to try several things side by side.",
       {sandbox, {"count", "How many copies; the default is 1", optional, integer}},
       adds,
       within(scope, fork_copies)},
      {"delete_sandbox",
       "Delete a sandbox and its snapshots.",
       {sandbox},
       destroys,
       within(scope, delete_for_good)},
  };
}

}  // namespace space::cli::mcp
