// Which API keys have been given a sandbox's tokens. A signed URL names neither its key nor, often, its
// sandbox, so it is tried against these.
#pragma once

#include <atomic>

#include "db/database.h"

namespace space::sandboxes {

struct TokenHolder {
  std::string sandbox_id;
  std::string key_id;  // Empty for the tokens from before tokens named their keys.
};

// Safe from any thread.
class TokenHolders {
 public:
  explicit TokenHolders(db::Database& database) : database_(database) {}

  Status add(const TokenHolder& holder);
  // Among those of one sandbox, or without an id, of all that exist. That fails with rate_limited
  // while too many others wait to do the same.
  Result<std::optional<TokenHolder>> find(const std::optional<std::string>& sandbox_id,
                                          const std::function<bool(const TokenHolder&)>& matches);

 private:
  db::Database& database_;
  // Anyone can ask for a search of all, so those never have more than one connection and one processor.
  std::mutex searching_all_;
  std::atomic<size_t> searches_in_line_ = 0;
};

}  // namespace space::sandboxes
