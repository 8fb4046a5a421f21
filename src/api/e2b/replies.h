// Replies as E2B's clients read them.
#pragma once

#include "api/e2b/routes.h"
#include "api/native/errors.h"

namespace space::api::e2b {

using native::json_response;
Status reply_json(const Call& call, int status, const json::value& body);

// For what E2B has and this server does not: 501.
Failure not_offered(std::string_view what);
inline constexpr std::string_view kNotOffered = "not_offered";  // That error's detail `reason`.

// {"code": <the status>, "message": …}.
http::Response error_reply(const Error& error);

// One page of a list whose items come in the order of their keys: a bare array, and a cursor in a header.
class Pager {
 public:
  enum class Order : uint8_t { ascending, descending };
  static Result<Pager> requested(const Call& call, Order order);

  // Empty on the first page.
  const std::string& last_key() const { return last_key_; }
  // One more than fit, which shows whether there is another page.
  size_t fetch_count() const { return limit_ + 1; }
  // Leaves out the items of earlier and later pages.
  void add(std::string_view key, json::object item);
  Status reply(const Call& call) const;

 private:
  Order order_ = Order::ascending;
  std::string last_key_;
  size_t limit_ = 0;
  json::array items_;
  std::string next_key_;
  bool has_more_ = false;
};

}  // namespace space::api::e2b
