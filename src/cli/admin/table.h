// What the operator's commands share.
#pragma once

#include "cli/api.h"

namespace space::cli {

// A heading, and a JSON pointer into each item.
using Columns = std::vector<std::pair<std::string, std::string>>;

// One item or an array of them, as a table or with --json as it is.
Result<int> show_items(const json::value& items, const Columns& columns, const Arguments& arguments);

// Below /admin/api/v1.
std::string admin_path(std::string_view rest);
Result<json::value> admin_call(const Arguments& arguments, const std::string& method, std::string_view rest,
                               const json::value& body = nullptr);
Result<json::array> admin_list(const Arguments& arguments, std::string_view rest);

// A key or a token from stdin, where other users and the shell's history cannot see it.
Result<std::string> read_credential(std::string_view prompt);

}  // namespace space::cli
