#include "sandboxes/guest/token_holders.h"

namespace space::sandboxes {
namespace {

// Each holds a thread that the listener cannot take back.
constexpr size_t kSearchesInLine = 64;

}  // namespace

Status TokenHolders::add(const TokenHolder& holder) {
  const db::Database::Unhurried until_the_audit_entry_is_completed;
  return database_.execute(
      "INSERT INTO token_holders (sandbox_id, key_id) VALUES ($1, $2) ON CONFLICT DO NOTHING",
      {holder.sandbox_id, holder.key_id});
}

Result<std::optional<TokenHolder>> TokenHolders::find(
    const std::optional<std::string>& sandbox_id, const std::function<bool(const TokenHolder&)>& matches) {
  std::unique_lock alone(searching_all_, std::defer_lock);
  if (!sandbox_id) {
    if (++searches_in_line_ <= kSearchesInLine) alone.lock();
    --searches_in_line_;
    if (!alone)
      return fail(Code::rate_limited, "too many signed URLs that name no sandbox are being checked");
  }
  const auto rows =
      TRY(sandbox_id ? database_.rows<std::string, std::string>(
                           "SELECT sandbox_id, key_id FROM token_holders WHERE sandbox_id = $1", {sandbox_id})
                     : database_.rows<std::string, std::string>(
                           "SELECT sandbox_id, key_id FROM token_holders JOIN sandboxes ON id = sandbox_id "
                           "WHERE deleted_at IS NULL ORDER BY id DESC"));
  for (const auto& [sandbox, key] : rows) {
    if (TokenHolder holder{sandbox, key}; matches(holder)) return holder;
  }
  return std::nullopt;
}

}  // namespace space::sandboxes
