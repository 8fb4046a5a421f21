// Errors that name the field of a request that is at fault.
#pragma once

#include "base/result.h"

namespace space {

inline Failure invalid_field(std::string_view field, std::string_view problem) {
  return Failure(Error{.code = Code::invalid,
                       .message = concat(field, ' ', problem),
                       .details = {{"field", std::string(field)}}});
}

inline Status check_range(std::string_view field, uint64_t value, uint64_t least, uint64_t most) {
  if (value >= least && value <= most) return {};
  return invalid_field(field, concat("must be from ", least, " to ", most));
}

inline Status check_at_most(std::string_view field, size_t amount, size_t limit, std::string_view unit) {
  if (amount <= limit) return {};
  return invalid_field(field, concat("must have at most ", limit, ' ', unit));
}

// At most `limit` bytes, and no NUL.
inline Status check_text(std::string_view field, std::string_view text, size_t limit) {
  if (text.contains('\0')) return invalid_field(field, "must not hold a NUL");
  return check_at_most(field, text.size(), limit, "bytes");
}

}  // namespace space
