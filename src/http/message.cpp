#include "http/message.h"

#include <algorithm>

namespace space::http {
namespace {

bool same_name(std::string_view first, std::string_view second) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  return std::ranges::equal(first, second, {}, lower, lower);
}

}  // namespace

std::optional<std::string_view> Headers::get(std::string_view name) const {
  for (const auto& [key, value] : fields_) {
    if (same_name(key, name)) return value;
  }
  return std::nullopt;
}

bool Headers::has_token(std::string_view name, std::string_view token) const {
  for (const auto& [key, value] : fields_) {
    if (!same_name(key, name)) continue;
    for (const std::string_view item : split(value, ',')) {
      if (same_name(trim(item.substr(0, item.find_first_of(";="))), token)) return true;
    }
  }
  return false;
}

void Headers::add(std::string_view name, std::string_view value) {
  fields_.emplace_back(name, value);
}

void Headers::set(std::string_view name, std::string_view value) {
  Field field(name, value);  // Either may point into a field that is about to go.
  remove(field.first);
  fields_.push_back(std::move(field));
}

void Headers::remove(std::string_view name) {
  std::erase_if(fields_, [name](const Field& field) { return same_name(field.first, name); });
}

std::optional<std::string_view> RequestHead::query_value(const std::string& name) const {
  const auto found = query.find(name);
  if (found == query.end()) return std::nullopt;
  return found->second;
}

Headers end_to_end_headers(const Headers& headers) {
  Headers kept = headers;
  for (const char* name : {"Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization",
                           "Proxy-Connection", "TE", "Trailer", "Transfer-Encoding", "Upgrade"}) {
    kept.remove(name);
  }
  for (const auto& [name, value] : headers) {
    if (!same_name(name, "Connection")) continue;
    for (const std::string_view listed : split(value, ',')) kept.remove(trim(listed));
  }
  return kept;
}

}  // namespace space::http
