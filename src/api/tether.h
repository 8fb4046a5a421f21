// Ties a request to the API key that it comes from, by the key itself or by a token that the key obtained.
#pragma once

#include <functional>
#include <optional>
#include <stop_token>

#include "http/server.h"

namespace space::api {

// A token from before tokens named their keys counts for its sandbox.
inline http::Caller caller_with_token(const std::string& key_id, const std::string& sandbox_id) {
  return {.name = key_id.empty() ? sandbox_id : key_id};
}

inline http::Caller visitors_of(const std::string& sandbox_id) {
  return {.name = concat("the visitors of ", sandbox_id), .is_anonymous = true};
}

class Tether {
 public:
  // Counts the request for `caller`, and cuts its connection when the key ends.
  Status tie(http::Exchange& exchange, const http::Caller& caller, const std::stop_token& key_ended) {
    TRY(exchange.count_for(caller));
    key_ended_ = key_ended;
    cut_.emplace(key_ended, [&exchange] { exchange.abort(); });
    return {};
  }
  void untie() { cut_.reset(); }

  const std::stop_token& key_ended() const { return key_ended_; }

 private:
  std::stop_token key_ended_;
  std::optional<std::stop_callback<std::function<void()>>> cut_;
};

}  // namespace space::api
