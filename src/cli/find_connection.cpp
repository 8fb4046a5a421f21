#include "cli/find_connection.h"

#include "base/files.h"
#include "base/json.h"
#include "server/settings.h"

namespace space::cli {
namespace {

std::string flag_or_variable(const Arguments& arguments, const std::string& flag, const std::string& name) {
  return std::string(trim(arguments.get(flag).value_or(variable(name).value_or(""))));
}

std::string without_final_slash(std::string url) {
  while (url.ends_with('/')) url.pop_back();
  return url;
}

std::string connection_folder(const Arguments& arguments) {
  std::string named = flag_or_variable(arguments, "data-dir", "SPACE_DATA_DIR");
  if (!named.empty()) return named;
  const fs::path own = fs::path(variable("HOME").value_or("/")) / ".config/spaceport";
  return path_exists(own / server::kConnectionFile) ? own.string() : server::Settings().data_dir;
}

}  // namespace

std::vector<Option> client_options(std::vector<Option> own) {
  own.push_back({"api-url", "URL", "The server's control API [SPACE_API_URL]"});
  own.push_back({"data-plane-url", "URL", "The server's data plane [SPACE_DATA_PLANE_URL]"});
  own.push_back({"api-token", "KEY", "The API key; other users can see flags, so prefer SPACE_API_TOKEN"});
  own.push_back({"data-dir", "FOLDER", "Use the server that has this data folder [SPACE_DATA_DIR]"});
  return own;
}

Result<server::Connection> read_connection(const std::string& folder) {
  const fs::path path = fs::path(folder) / server::kConnectionFile;
  const Result<std::string> text = read_file(path);
  if (text && text->empty())
    return fail(Code::unavailable, "the server of ", folder, " has not finished its first start");
  if (text) return context(decode_json<server::Connection>(*text), path);
  const std::string_view remedy =
      text.error().code == Code::forbidden
          ? "Take a key with: eval \"$(sudo space env)\""
          : "Start a server with 'sudo make run' or 'sudo space serve', or name its folder with --data-dir";
  return fail(text.error().code, "cannot find a server: ", text.error().message, '\n', remedy,
              ", or set SPACE_API_URL, SPACE_DATA_PLANE_URL and SPACE_API_TOKEN.");
}

Result<server::Connection> find_connection(const Arguments& arguments) {
  server::Connection given{
      .api_url = without_final_slash(flag_or_variable(arguments, "api-url", "SPACE_API_URL")),
      .data_plane_url =
          without_final_slash(flag_or_variable(arguments, "data-plane-url", "SPACE_DATA_PLANE_URL")),
      .token = flag_or_variable(arguments, "api-token", "SPACE_API_TOKEN"),
      .domain = variable("SPACE_DOMAIN").value_or(server::Settings().domain)};
  const Result<server::Connection> stored = read_connection(connection_folder(arguments));
  if (given.api_url.empty()) given.api_url = TRY(stored).api_url;
  if (stored && stored->api_url == given.api_url) {
    if (given.data_plane_url.empty()) given.data_plane_url = stored->data_plane_url;
    if (given.token.empty()) given.token = stored->token;
    given.domain = stored->domain;
  }
  if (given.token.empty())
    return fail(Code::unauthorized, "no API key for ", given.api_url, ": set SPACE_API_TOKEN");
  if (given.data_plane_url.empty()) given.data_plane_url = given.api_url;
  return given;
}

}  // namespace space::cli
