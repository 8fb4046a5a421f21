#include "base/result.h"

#include <system_error>

namespace space {
namespace {

Code code_of(int number) {
  switch (number) {
    case ENOENT:
    case ESRCH:
      return Code::not_found;
    case EEXIST:
      return Code::already_exists;
    case EACCES:
    case EPERM:
    case EROFS:
      return Code::forbidden;
    case EISDIR:
    case ENOTDIR:
    case ENAMETOOLONG:
    case ELOOP:
    case ENOEXEC:
    case E2BIG:
      return Code::invalid;
    case ENOTEMPTY:
    case EBUSY:
    case EADDRINUSE:
      return Code::conflict;
    case ENOSPC:
    case EDQUOT:
      return Code::disk_full;
    case ENOMEM:
    case EMFILE:
    case ENFILE:
    case EAGAIN:
      return Code::no_capacity;
    case EPIPE:
    case ECONNRESET:
    case ECONNREFUSED:
    case ECONNABORTED:
    case EHOSTUNREACH:
    case ENETUNREACH:
      return Code::unavailable;
    case ETIMEDOUT:
      return Code::timed_out;
    default:
      return Code::internal;
  }
}

}  // namespace

Failure os_failure(int number, std::string_view doing) {
  return fail(code_of(number), doing, ": ", std::generic_category().message(number));
}

std::string_view detail_of(const Error& error, const std::string& key) {
  const auto found = error.details.find(key);
  return found == error.details.end() ? std::string_view() : found->second;
}

}  // namespace space
