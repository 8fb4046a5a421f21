// What a TLS context and its streams share. Private to this folder.
#pragma once

#include <openssl/err.h>

#include <memory>
#include <vector>

#include "base/result.h"

namespace space::http {

template <auto Free>
struct Freer {
  void operator()(auto* pointer) const { Free(pointer); }
};
template <typename T, auto Free>
using Owned = std::unique_ptr<T, Freer<Free>>;

// Each name after a byte for its length. A connection's application data points to its own.
using AlpnList = std::vector<unsigned char>;

// With the reason from this thread's queue of OpenSSL errors, which it empties.
inline Failure tls_failure(Code code, std::string_view doing) {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return fail(code, doing, ": ", reason != nullptr ? reason : "TLS failed");
}

}  // namespace space::http
