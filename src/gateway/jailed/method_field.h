// Rails, Laravel, Symfony and Express take a field named _method for a request's method.
#pragma once

#include <string>
#include <vector>

#include "http/message.h"

namespace space::gateway {

// The values that the query of `target` gives that field, in capitals.
std::vector<std::string> methods_in_query(std::string_view target);

// Looks for the field in a form or in JSON.
class MethodField {
 public:
  explicit MethodField(const http::Headers& request);

  // Takes the body in pieces that may be cut anywhere. Says whether this one ends the field's name.
  bool feed(std::string_view bytes);

 private:
  void decode_end();

  std::vector<std::string_view> spellings_;
  std::string recent_ = "&";  // Decoded, in lower case, and with no blanks.
};

}  // namespace space::gateway
