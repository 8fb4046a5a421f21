#include "base/json.h"

#include "base/limits.h"

namespace space {

Result<json::value> parse_json(std::string_view text) {
  json::error_code error;
  json::parse_options options;
  options.max_depth = limits::kJsonDepth;
  json::value value = json::parse(text, error, {}, options);
  if (error == json::error::too_deep) {
    return fail(Code::invalid, "the JSON is nested more than ", limits::kJsonDepth, " deep");
  }
  if (error) return fail(Code::invalid, "malformed JSON: ", error.message());
  return value;
}

Failure detail::wrong_type(std::string_view expected) {
  return fail(Code::unprocessable, "expected ", expected);
}

Failure detail::inside(std::string_view member, Error error) {
  const std::string name = to_valid_utf8(member.substr(0, 128));
  std::string& field = error.details["field"];
  error.message = concat(name, field.empty() ? ": " : ".", error.message);
  field = field.empty() ? name : concat(name, '.', field);
  return Failure(std::move(error));
}

}  // namespace space
