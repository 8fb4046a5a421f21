#include "api/native/paging.h"

#include "base/digest.h"
#include "sandboxes/requests/rules.h"

namespace space::api::native {
namespace {

constexpr std::string_view kCursorPrefix = "pc1_";

// The second part shows up a cursor that was mistyped or cut short.
std::string cursor_for(std::string_view key) {
  return concat(kCursorPrefix, to_hex(key), '.', to_hex(sha256(key)).substr(0, 12));
}

Result<std::string> key_in(std::string_view cursor) {
  std::string key;
  for (size_t at = kCursorPrefix.size(); at + 2 <= cursor.size() && cursor[at] != '.'; at += 2) {
    key += static_cast<char>(parse_integer<uint8_t>(cursor.substr(at, 2), 16).value_or(0));
  }
  if (cursor_for(key) != cursor) return invalid_field("cursor", "is not one that this server gave");
  return key;
}

}  // namespace

Result<Page> Page::requested(const Call& call) {
  Page page;
  if (const auto cursor = call.query("cursor"); cursor && !cursor->empty())
    page.last_key_ = TRY(key_in(*cursor));
  const auto limit = parse_integer<uint16_t>(call.query("limit").value_or("0"));
  if (!limit) return invalid_field("limit", "must be a whole number up to 65535");
  if (*limit > 0) page.limit_ = std::min<size_t>(*limit, limits::kPageItems);
  return page;
}

void Page::add(std::string_view key, json::object item) {
  has_more_ = has_more_ || items_.size() == limit_ || bytes_ >= limits::kPageBytes;
  if (has_more_) return;
  bytes_ += json::serialize(item).size();
  items_.push_back(std::move(item));
  next_key_ = key;
}

json::object Page::body() const {
  return {{"data", items_}, {"next_cursor", has_more_ ? json::value(cursor_for(next_key_)) : json::value()}};
}

}  // namespace space::api::native
