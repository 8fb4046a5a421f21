#include "cli/mcp/server.h"

#include <poll.h>

#include <array>
#include <atomic>
#include <csignal>

#include "base/limits.h"
#include "base/socket.h"
#include "base/tasks.h"
#include "base/undo.h"
#include "cli/output.h"

namespace space::cli::mcp {
namespace {

// Newest first. These begin with `initialize`; later ones name their version in each request.
constexpr std::array<std::string_view, 4> kHandshakeVersions = {"2025-11-25", "2025-06-18", "2025-03-26",
                                                                "2024-11-05"};
constexpr std::string_view kStatelessVersion = "2026-07-28";
constexpr std::string_view kVersionOfRequest = "/params/_meta/io.modelcontextprotocol~1protocolVersion";

constexpr Duration kEndingTime = 1s;

constexpr int kParseError = -32700;
constexpr int kInvalidRequest = -32600;
constexpr int kUnknownMethod = -32601;
constexpr int kInvalidParameters = -32602;
constexpr int kUnsupportedVersion = -32022;

json::array supported_versions() {
  json::array versions(kHandshakeVersions.begin(), kHandshakeVersions.end());
  versions.emplace(versions.begin(), kStatelessVersion);
  return versions;
}

json::object server_info() {
  return {{"name", "spaceport"}, {"version", SPACE_VERSION}};
}

json::object describe(const Tool& tool) {
  json::object properties;
  json::array required;
  for (const Parameter& parameter : tool.parameters) {
    properties[parameter.name] =
        json::object{{"type", enum_name(parameter.type)}, {"description", parameter.description}};
    if (parameter.need == Parameter::Need::required) required.emplace_back(parameter.name);
  }
  const json::object schema{{"type", "object"},
                            {"properties", properties},
                            {"required", required},
                            {"additionalProperties", false}};
  const json::object hints{{"readOnlyHint", tool.effect == Tool::Effect::reads},
                           {"destructiveHint", tool.effect == Tool::Effect::destroys}};
  return {{"name", tool.name},
          {"description", tool.description},
          {"inputSchema", schema},
          {"annotations", hints}};
}

// Null is as good as missing, and 2.0 as good as 2: models write both.
Result<json::value> check_arguments(const Tool& tool, const json::value& given) {
  json::object arguments;
  if (!given.is_null()) TRY(context(read_json(given, arguments), "the arguments"));
  json::object checked;
  for (const Parameter& parameter : tool.parameters) {
    const json::value& value = arguments[parameter.name];
    if (value.is_null()) {
      if (parameter.need == Parameter::Need::required)
        return fail(Code::invalid, parameter.name, " is required");
    } else if (parameter.type == Parameter::Type::string) {
      checked.emplace(parameter.name, TRY(context(from_json<std::string>(value), parameter.name)));
    } else {
      const int64_t number = TRY(context(from_json<int64_t>(value), parameter.name));
      if (number < 0) return fail(Code::invalid, parameter.name, " cannot be negative");
      checked.emplace(parameter.name, number);
    }
    arguments.erase(parameter.name);
  }
  if (!arguments.empty())
    return fail(Code::invalid, tool.name, " has no parameter '", arguments.begin()->key(), "'");
  return json::value(std::move(checked));
}

json::object tool_result(const Result<json::object>& result) {
  const std::string text = result ? json::serialize(*result) : to_valid_utf8(result.error().message);
  json::array content;
  content.emplace_back(json::object{{"type", "text"}, {"text", text}});
  json::object reply{{"content", content}, {"isError", !result}};
  if (result) reply["structuredContent"] = *result;
  return reply;
}

class Server {
 public:
  Server(const std::vector<Tool>& tools, std::string_view instructions)
      : tools_(tools), instructions_(instructions) {}

  void take(std::string_view line) {
    if (trim(line).empty()) return;
    const Result<json::value> message = parse_json(line);
    if (!message) return refuse(nullptr, kParseError, message.error().message);
    const std::string method = text_at(*message, "/method");
    const json::value id = value_at(*message, "/id");
    if (method.empty()) return refuse(id, kInvalidRequest, "a message must be one object, with a method");
    if (!id.is_null()) return answer(*message, id, method);
    if (method == "notifications/cancelled") cancel(value_at(*message, "/params/requestId"));
  }

  void refuse(const json::value& id, int code, std::string_view message, const json::object& data = {}) {
    json::object error{{"code", code}, {"message", to_valid_utf8(message)}};
    if (!data.empty()) error["data"] = data;
    send({{"jsonrpc", "2.0"}, {"id", id}, {"error", error}});
  }

  // Clients shut a server down by ending its stdin, and soon kill it. No command must be left running.
  void end_calls() {
    if (tasks_.wait(after(kEndingTime))) return;
    is_ending_ = true;
    const std::scoped_lock lock(calls_mutex_);
    for (const auto& call : calls_) stop_on_the_side(call.second);
  }

 private:
  void answer(const json::value& request, const json::value& id, const std::string& method) {
    const std::string version = text_at(request, kVersionOfRequest);
    if (!version.empty() && version != kStatelessVersion &&
        std::ranges::count(kHandshakeVersions, version) == 0) {
      return refuse(id, kUnsupportedVersion, "this version of the protocol is not supported",
                    {{"supported", supported_versions()}, {"requested", version}});
    }
    if (method == "ping") return reply(id, {});
    if (method == "tools/call") return start_call(request, id);
    if (method == "initialize") return reply(id, handshake(text_at(request, "/params/protocolVersion")));
    if (method == "server/discover") return reply(id, cacheable(discovery()));
    if (method != "tools/list") return refuse(id, kUnknownMethod, concat("there is no method ", method));
    json::array described;
    for (const Tool& tool : tools_) described.emplace_back(describe(tool));
    reply(id, cacheable({{"tools", described}}));
  }

  json::object introduction() const {
    return {{"capabilities", json::object{{"tools", json::object()}}}, {"instructions", instructions_}};
  }

  json::object handshake(std::string_view wanted) const {
    json::object result = introduction();
    result["protocolVersion"] =
        std::ranges::count(kHandshakeVersions, wanted) > 0 ? wanted : kHandshakeVersions[0];
    result["serverInfo"] = server_info();
    return result;
  }

  json::object discovery() const {
    json::object result = introduction();
    result["supportedVersions"] = supported_versions();
    result["_meta"] = json::object{{"io.modelcontextprotocol/serverInfo", server_info()}};
    return result;
  }

  static json::object cacheable(json::object result) {
    result["cacheScope"] = "private";
    result["ttlMs"] = 0;
    return result;
  }

  void start_call(const json::value& request, const json::value& id) {
    const std::string name = text_at(request, "/params/name");
    const auto tool = std::ranges::find(tools_, name, &Tool::name);
    if (tool == tools_.end()) return refuse(id, kInvalidParameters, concat("there is no tool '", name, "'"));
    if (const Status started = spawn_call(*tool, value_at(request, "/params/arguments"), id); !started)
      reply(id, tool_result(Failure(started.error())));
  }

  Status spawn_call(const Tool& tool, const json::value& given, const json::value& id) {
    json::value arguments = TRY(check_arguments(tool, given));
    const std::string key = json::serialize(id);
    const std::scoped_lock lock(calls_mutex_);
    if (calls_.contains(key)) return fail(Code::conflict, "a call with this id is under way");
    if (calls_.size() >= limits::kMcpCallsAtOnce)
      return fail(Code::rate_limited, calls_.size(), " calls are under way; wait for one to end");
    const std::stop_source source;
    TRY(tasks_.spawn(
        [this, &tool, id, key, arguments = std::move(arguments), cancelled = source.get_token()] {
          const Result<json::object> result = tool.call(arguments, cancelled);
          forget(key);
          if (!cancelled.stop_requested() || is_ending_) reply(id, tool_result(result));
        }));
    calls_.emplace(key, source);
    return {};
  }

  void forget(const std::string& key) {
    const std::scoped_lock lock(calls_mutex_);
    calls_.erase(key);
  }

  void cancel(const json::value& id) {
    const std::scoped_lock lock(calls_mutex_);
    const auto call = calls_.find(json::serialize(id));
    if (call != calls_.end()) stop_on_the_side(call->second);
  }

  // A tool may have to wait for the server in order to stop.
  void stop_on_the_side(const std::stop_source& call) {
    std::ignore = tasks_.spawn([source = call]() mutable { source.request_stop(); });
  }

  // Clients of the handshake versions ignore the members that the stateless one has added.
  void reply(const json::value& id, json::object result) {
    if (!result.empty()) result["resultType"] = "complete";
    send({{"jsonrpc", "2.0"}, {"id", id}, {"result", std::move(result)}});
  }

  void send(const json::object& message) {
    const std::scoped_lock lock(output_mutex_);
    // A client that has left also ends stdin.
    std::ignore = print_line(json::serialize(message));
  }

  const std::vector<Tool>& tools_;
  std::string_view instructions_;
  std::mutex output_mutex_;
  std::mutex calls_mutex_;
  std::map<std::string, std::stop_source> calls_;
  std::atomic<bool> is_ending_ = false;
  Tasks tasks_;
};

Result<std::string_view> read_input(std::span<char> buffer) {
  while (true) {
    const ssize_t size = ::read(STDIN_FILENO, buffer.data(), buffer.size());
    if (size >= 0) return std::string_view(buffer.data(), size);
    if (errno != EAGAIN && errno != EINTR) return fail_errno("read stdin");
    TRY(wait_for(STDIN_FILENO, POLLIN, kNever));
  }
}

}  // namespace

Status serve(const std::vector<Tool>& tools, std::string_view instructions) {
  // A reply to a client that has left must not end this program before its commands are killed.
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  Server server(tools, instructions);
  const Undo end_calls([&] { server.end_calls(); });
  std::string line;
  const auto end_line = [&] {
    const std::string whole = std::exchange(line, {});
    if (whole.size() <= limits::kMcpMessageBytes) return server.take(whole);
    server.refuse(nullptr, kInvalidRequest,
                  concat("a message is over ", limits::kMcpMessageBytes / kMiB, " MiB"));
  };
  std::vector<char> buffer(64 * kKiB);
  while (true) {
    const std::string_view bytes = TRY(read_input(buffer));
    if (bytes.empty()) break;
    bool follows_break = false;
    for (const std::string_view piece : split(bytes, '\n')) {
      if (std::exchange(follows_break, true)) end_line();
      if (line.size() <= limits::kMcpMessageBytes) line += piece;
    }
  }
  end_line();
  return {};
}

}  // namespace space::cli::mcp
