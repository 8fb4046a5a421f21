#include "cli/api.h"
#include "cli/commands.h"
#include "cli/option_values.h"
#include "cli/output.h"
#include "tenants/console_sign_ins.h"

namespace space::cli {
namespace {

std::string in_words(Duration time) {
  if (time >= 2h && time % 1h == 0s) return concat(time / 1h, " hours");
  return time >= 2min ? concat(time / 1min, " minutes") : format_duration(time);
}

Result<int> print_console_link(const Arguments& arguments) {
  const server::Connection connection = TRY(find_connection(arguments));
  Duration life = limits::kConsoleLinkTime;
  if (arguments.get("expires-in")) life = TRY(duration_from(arguments, "expires-in"));
  const json::object request{{"expires_in", format_duration(life)}};
  const json::value link = TRY(TRY(Api::connect(connection)).post("/v1/console-links", request));
  const std::string url = connection.api_url + text_at(link, "/url");
  if (arguments.json()) {
    TRY(print_json(json::object{{"url", url}, {"expires_at", text_at(link, "/expires_at")}}));
    return 0;
  }
  say("open this link in a browser within ", in_words(life), "; it works once");
  TRY(print_line(printable(url)));
  return 0;
}

}  // namespace

Command console_command() {
  return {.name = "console",
          .summary = "Print a one-time link that signs a browser in to the web console",
          .options = client_options({{"expires-in", "TIME", "How long the link waits to be used [10m]"}}),
          .run = print_console_link};
}

}  // namespace space::cli
