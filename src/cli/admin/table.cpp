#include "cli/admin/table.h"

#include "cli/output.h"
#include "cli/secret_input.h"

namespace space::cli {

Result<int> show_items(const json::value& items, const Columns& columns, const Arguments& arguments) {
  std::vector<std::vector<std::string>> rows(1);
  for (const auto& [heading, pointer] : columns) rows.front().push_back(heading);
  for (const json::value& item : items.is_array() ? items.get_array() : json::array(1, items)) {
    std::vector<std::string>& row = rows.emplace_back();
    for (const auto& [heading, pointer] : columns) {
      const json::value cell = value_at(item, pointer);
      const std::string text =
          cell.is_string() || cell.is_null() ? text_at(item, pointer) : json::serialize(cell);
      row.push_back(text.empty() ? "-" : text);
    }
  }
  TRY(arguments.json() ? print_json(items) : print_table(rows));
  return 0;
}

std::string admin_path(std::string_view rest) {
  return concat("/admin/api/v1", rest);
}

Result<json::value> admin_call(const Arguments& arguments, const std::string& method, std::string_view rest,
                               const json::value& body) {
  return TRY(Api::connect(arguments)).send(method, admin_path(rest), body, IfAsleep::fail);
}

Result<json::array> admin_list(const Arguments& arguments, std::string_view rest) {
  return TRY(Api::connect(arguments)).list(admin_path(rest));
}

Result<std::string> read_credential(std::string_view prompt) {
  std::string text(trim(TRY(read_secret_input(prompt))));
  if (text.empty()) return fail(Code::invalid, "give the ", prompt, " on stdin");
  if (!std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~'; }))
    return fail(Code::invalid, "the ", prompt,
                " must be one word of ASCII; if it comes from a file, save that as UTF-8");
  return text;
}

}  // namespace space::cli
