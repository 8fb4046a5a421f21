#include "cli/mcp/run.h"

#include "base/digest.h"
#include "cli/mcp/limits.h"
#include "cli/output.h"
#include "http/sse.h"

namespace space::cli::mcp {
namespace {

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

}  // namespace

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

}  // namespace space::cli::mcp
