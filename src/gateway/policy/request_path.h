#pragma once

#include <string>
#include <string_view>

namespace space::gateway {

// A request's path, for comparing with a rule's prefix by whole segments. Servers differ in how they decode a
// path, so a rule that grants something asks whether it surely matches, and one that forbids whether it may.
class RequestPath {
 public:
  // Drops the query.
  explicit RequestPath(std::string_view target);

  bool is_surely_below(std::string_view prefix) const;
  bool may_be_below(std::string_view prefix) const;
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::string loosest_;  // As the most forgiving server would read it.
  bool climbs_ = false;  // Some server would find a ".." in it.
};

}  // namespace space::gateway
