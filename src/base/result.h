// Whatever can fail returns a Result. Its Error has a kind for programs and a sentence for people.
// Exceptions are left for broken invariants and exhausted memory.
#pragma once

#include <boost/describe.hpp>
#include <cerrno>
#include <cstdint>
#include <expected>
#include <map>
#include <string>
#include <utility>

#include "base/text.h"

namespace space {

// The names cross process boundaries and live on in old guests: add, never rename.
enum class Code : uint8_t {
  internal,
  invalid,        // A value breaks a rule.
  unprocessable,  // JSON does not fit its schema.
  too_large,
  unsupported_media,
  unauthorized,
  forbidden,
  not_found,
  already_exists,
  conflict,
  idempotency_conflict,
  failed_precondition,
  disk_full,
  corrupt,  // Stored data is missing or altered.
  quota_exceeded,
  rate_limited,
  no_capacity,
  unavailable,  // A peer is gone or cannot be reached.
  timed_out,
};
BOOST_DESCRIBE_ENUM(Code, internal, invalid, unprocessable, too_large, unsupported_media, unauthorized,
                    forbidden, not_found, already_exists, conflict, idempotency_conflict, failed_precondition,
                    disk_full, corrupt, quota_exceeded, rate_limited, no_capacity, unavailable, timed_out)

struct Error {
  Code code = Code::internal;
  std::string message;
  std::map<std::string, std::string> details;
};
BOOST_DESCRIBE_STRUCT(Error, (), (code, message, details))

template <typename T>
using Result = std::expected<T, Error>;
using Status = Result<void>;
using Failure = std::unexpected<Error>;

template <typename... Parts>
Failure fail(Code code, const Parts&... message) {
  return Failure(Error{.code = code, .message = concat(message...)});
}

// The same, with the detail `reason` by which a program tells it from others of its kind.
template <typename... Parts>
Failure fail_because(std::string_view reason, Code code, const Parts&... message) {
  return Failure(Error{code, concat(message...), {{"reason", std::string(reason)}}});
}

// Empty if the error has no such detail.
std::string_view detail_of(const Error& error, const std::string& key);
inline std::string_view reason_of(const Error& error) {
  return detail_of(error, "reason");
}

// "<doing>: <the system's words for `number`>", of the kind that fits.
Failure os_failure(int number, std::string_view doing);

template <typename... Parts>
Failure fail_errno(const Parts&... doing) {
  const int number = errno;
  return os_failure(number, concat(doing...));
}

// For a system call that returns -1 and sets errno.
template <typename... Parts>
Status check(long returned, const Parts&... doing) {
  if (returned < 0) return fail_errno(doing...);
  return {};
}

// Puts "<doing>: " before the message of a failed result.
template <typename T, typename... Parts>
Result<T> context(Result<T> result, const Parts&... doing) {
  if (!result) result.error().message = concat(doing..., ": ", result.error().message);
  return result;
}

namespace detail {
template <typename T>
T take(Result<T>& result) {
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}
}  // namespace detail

}  // namespace space

// The value of a Result, or an early return of its error. Keep it out of braced initialisers:
// GCC 12 does not destroy the members already made.
#define TRY(...) SPACE_TRY_AS(SPACE_JOIN(tried_, __COUNTER__), __VA_ARGS__)
#define SPACE_JOIN(a, b) SPACE_JOIN_EXPANDED(a, b)
#define SPACE_JOIN_EXPANDED(a, b) a##b
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is declared here.
#define SPACE_TRY_AS(name, ...)                                  \
  ({                                                             \
    auto name = (__VA_ARGS__);                                   \
    if (!name) return ::space::Failure(std::move(name).error()); \
    ::space::detail::take(name);                                 \
  })
// NOLINTEND(bugprone-macro-parentheses)
