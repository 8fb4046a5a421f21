#include "gateway/jailed/method_field.h"

#include <algorithm>
#include <cctype>

namespace space::gateway {
namespace {

constexpr size_t kRecentBytes = 32;

}  // namespace

std::vector<std::string> methods_in_query(std::string_view target) {
  std::vector<std::string> methods;
  std::string query(target.substr(std::min(target.find('?'), target.size())));
  std::ranges::replace_if(query, [](char c) { return c == '?' || c == ';'; }, '&');
  for (const std::string_view field : split(query, '&')) {
    const size_t equals = field.find('=');
    if (equals == std::string_view::npos || !MethodField({}).feed(field.substr(0, equals + 1))) continue;
    std::string method = http::percent_decode(field.substr(equals + 1)).value_or("");
    for (char& c : method) c = static_cast<char>(std::toupper(static_cast<uint8_t>(c)));
    methods.push_back(std::move(method));
  }
  return methods;
}

MethodField::MethodField(const http::Headers& request) {
  std::string types;
  for (const auto& [name, value] : request) {
    if (to_lower(name) == "content-type") types += to_lower(value);
  }
  // A body of no type is taken for a form, and PHP reads a dot in a name as an underscore.
  if (trim(types).empty() || types.contains("urlencoded"))
    spellings_ = {"&_method=", ";_method=", "&_method[", "&.method=", "&[_method]"};
  if (types.contains("multipart"))
    spellings_.insert(spellings_.end(),
                      {";name=\"_method\"", ";name='_method'", ";name=_method", ";name=\".method\""});
  if (types.contains("json")) spellings_.insert(spellings_.end(), {"{\"_method\":", ",\"_method\":"});
}

bool MethodField::feed(std::string_view bytes) {
  if (spellings_.empty()) return false;
  for (const char c : bytes) {
    recent_ += c;
    decode_end();
    if (std::ranges::any_of(spellings_, [&](std::string_view each) { return recent_.ends_with(each); }))
      return true;
    if (recent_.size() > 2 * kRecentBytes) recent_.erase(0, kRecentBytes);
  }
  return false;
}

void MethodField::decode_end() {
  for (const std::string_view escape : {"%", "\\u00"}) {
    if (recent_.size() < escape.size() + 2) continue;
    const size_t at = recent_.size() - 2 - escape.size();
    if (recent_.compare(at, escape.size(), escape) != 0) continue;
    if (const auto byte = parse_integer<uint8_t>(std::string_view(recent_).substr(recent_.size() - 2), 16))
      recent_.replace(at, std::string::npos, 1, static_cast<char>(*byte));
  }
  const auto last = static_cast<uint8_t>(recent_.back());
  recent_.back() = static_cast<char>(std::tolower(last));
  if (last <= ' ' || last == '+') recent_.pop_back();
}

}  // namespace space::gateway
