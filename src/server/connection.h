// How a client reaches a server. The server writes this into its data folder, for its owner alone.
#pragma once

#include <boost/describe.hpp>
#include <string>

namespace space::server {

inline constexpr std::string_view kConnectionFile = "connection.json";

struct Connection {
  std::string api_url;
  std::string data_plane_url;
  std::string token;  // "spk_" and 40 hex digits. The same digits after "e2b_" are the same key.
  std::string domain;
};
BOOST_DESCRIBE_STRUCT(Connection, (), (api_url, data_plane_url, token, domain))

}  // namespace space::server
