#include "tenants/console_sign_ins.h"

#include "base/digest.h"
#include "base/fields.h"
#include "base/ids.h"

namespace space::tenants {
namespace {

constexpr std::string_view kConsoleCodePrefix = "spl_";

ConsoleSignIns::Grant new_grant(std::string_view prefix, Duration life) {
  return {.secret = concat(prefix, to_hex(random_bytes(20))), .expires_at = now() + life};
}

}  // namespace

std::string console_hash_of(std::string_view secret) {
  return to_hex(sha256(secret));
}

Result<ConsoleSignIns::Grant> ConsoleSignIns::make_link(const Principal& principal, Duration life) {
  if (life <= Duration::zero() || life > limits::kLongestConsoleLinkTime) {
    return invalid_field("expires_in", concat("must be more than 0 and at most ",
                                              format_duration(limits::kLongestConsoleLinkTime)));
  }
  Grant link = new_grant(kConsoleCodePrefix, life);
  TRY(database_.execute("INSERT INTO console_sign_ins (hash, key_id, expires_at) VALUES ($1, $2, $3)",
                        {console_hash_of(link.secret), principal.key_id, link.expires_at}));
  return link;
}

Result<ConsoleSignIns::Grant> ConsoleSignIns::redeem(std::string_view code) {
  Grant token = new_grant(kConsoleTokenPrefix, limits::kConsoleSignInTime);
  bool redeemed = false;
  if (code.starts_with(kConsoleCodePrefix)) {
    // One statement, so that of two browsers with one link only one gets in.
    TRY(database_.transaction(db::Survives::host_crash, [&]() -> Status {
      redeemed = TRY(database_.any(
          "UPDATE console_sign_ins SET hash = $1, expires_at = $2 WHERE hash = $3 AND expires_at > $4 "
          "RETURNING key_id",
          {console_hash_of(token.secret), token.expires_at, console_hash_of(code), now()}));
      return {};
    }));
  }
  if (!redeemed) return fail(Code::unauthorized, "this link has been used, or has expired");
  return token;
}

Status ConsoleSignIns::sign_out(std::string_view token) {
  return database_.execute_durably("DELETE FROM console_sign_ins WHERE hash = $1", {console_hash_of(token)});
}

Status ConsoleSignIns::forget_old() {
  return database_.execute("DELETE FROM console_sign_ins WHERE expires_at <= $1", {now()});
}

}  // namespace space::tenants
