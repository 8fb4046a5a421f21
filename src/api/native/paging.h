#pragma once

#include "api/native/call.h"

namespace space::api::native {

// One page of a list whose items have keys in a fixed order. A cursor holds the last key that was given.
class Page {
 public:
  static Result<Page> requested(const Call& call);

  // Empty on the first page.
  const std::string& last_key() const { return last_key_; }
  // How many to fetch: one more than fit, which shows whether there is another page.
  size_t fetch_count() const { return limit_ + 1; }

  // Items beyond the page's size are left for the next.
  void add(std::string_view key, json::object item);
  json::object body() const;

 private:
  std::string last_key_;
  size_t limit_ = 100;
  json::array items_;
  size_t bytes_ = 0;
  std::string next_key_;
  bool has_more_ = false;
};

}  // namespace space::api::native
