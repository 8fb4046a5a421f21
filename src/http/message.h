// Requests and responses as plain values, whichever way they travel.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"

namespace space::http {

// In the order given. Names compare without regard to case.
class Headers {
 public:
  using Field = std::pair<std::string, std::string>;

  Headers() = default;
  Headers(std::initializer_list<Field> fields) : fields_(fields) {}

  std::optional<std::string_view> get(std::string_view name) const;
  // Whether a comma-separated header lists `token`, whatever parameters follow it.
  bool has_token(std::string_view name, std::string_view token) const;
  void add(std::string_view name, std::string_view value);
  void set(std::string_view name, std::string_view value);
  void remove(std::string_view name);

  auto begin() const { return fields_.begin(); }
  auto end() const { return fields_.end(); }

 private:
  std::vector<Field> fields_;
};

// A request's line and headers.
struct RequestHead {
  std::string method;
  std::string target;  // As sent.
  Headers headers;

  // What the server read from `target`.
  std::string path;                          // Still escaped.
  std::map<std::string, std::string> query;  // Unescaped.

  std::optional<std::string_view> query_value(const std::string& name) const;
};

struct Response {
  int status = 200;
  Headers headers;
  std::string body;
};

// For one path segment, or one name or value of a query.
std::string percent_encode(std::string_view text);
// Nothing if an escape is malformed.
std::optional<std::string> percent_decode(std::string_view text);

// Fills in `path` and `query` from `target`.
Status read_target(RequestHead& request);

// Less those that speak of one connection only.
Headers end_to_end_headers(const Headers& headers);

}  // namespace space::http
