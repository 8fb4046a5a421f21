#include "cli/console.h"

#include "cli/api.h"
#include "cli/output.h"

namespace space::cli {
namespace {

Result<int> print_console_link(const Arguments& arguments) {
  const Connection connection = TRY(find_connection(arguments));
  json::object request;
  if (const auto life = arguments.get("expires-in")) request["expires_in"] = *life;
  const json::value link = TRY(TRY(Api::connect(connection)).post("/v1/console-links", request));
  const std::string url = connection.api_url + text_at(link, "/url");
  const std::string expires_at = text_at(link, "/expires_at");
  if (arguments.json()) {
    TRY(print_json(json::object{{"url", url}, {"expires_at", expires_at}}));
    return 0;
  }
  say("open this link in a browser; it works once, until ", expires_at);
  TRY(print_line(printable(url)));
  return 0;
}

}  // namespace

Command console_command() {
  return {.name = "console",
          .summary = "Print a one-time link that signs a browser in to the web console",
          .options = client_options({{"expires-in", "TIME", "How long the link waits to be used (10m)"}}),
          .run = print_console_link};
}

}  // namespace space::cli
