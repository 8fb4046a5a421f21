// What the commands that build or import a template share.
#pragma once

#include "cli/api.h"

namespace space::cli {

// Uploads a tar archive, plain or compressed, unless the server has one under that hash.
Status upload_archive(Api& api, const std::string& hash,
                      const std::function<Status(const http::BodySink&)>& produce);

// Posts `body` to /v1/template-builds, gives `show` each line of the log, and gives the build once it is
// ready, or else its error. SIGINT and SIGTERM cancel it. Several threads may each run one, with an Api each.
Result<json::object> run_build(Api& api, const json::object& body,
                               const std::function<void(std::string_view)>& show);

}  // namespace space::cli
