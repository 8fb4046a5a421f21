// Which node an API replica passes a request to. Nothing here grants anything: that node checks it all.
#pragma once

#include "cluster/directory.h"
#include "cluster/links.h"
#include "control/api_keys.h"
#include "control/ingress.h"

namespace space::api::relay {

struct Destination {
  std::string sandbox_id;               // If it names one, only that one's owner will do.
  std::vector<cluster::PeerPtr> nodes;  // Otherwise any of these, the best first.
  bool is_create = false;
};

// Safe from any thread.
class Destinations {
 public:
  Destinations(control::Database& database, cluster::Directory& directory, const control::Ingress& ingress)
      : database_(database), directory_(directory), ingress_(ingress), keys_(database) {}

  // Nothing unless it is a create. Fails for one without a good key, before its body is read.
  Result<std::optional<std::string>> tenant_of_create(const http::Request& request);
  Result<Destination> of_create(const std::string& tenant, std::string_view body);
  Result<Destination> of_control(const http::Request& request);
  Result<Destination> of_data(const http::Request& request);

  // Those that answer, in no fixed order, with the silent ones last.
  std::vector<cluster::PeerPtr> any_node() const;
  // Any node if there is no such sandbox, and none while it is between owners.
  Result<std::vector<cluster::PeerPtr>> owner_of(const std::string& sandbox_id);
  void forget_owner(const std::string& sandbox_id);

 private:
  Result<std::string> tenant_of(const http::Request& request);
  Result<Destination> of_build(const http::Request& request, const std::string& build_id);

  control::Database& database_;
  cluster::Directory& directory_;
  const control::Ingress& ingress_;
  control::ApiKeys keys_;
  std::mutex search_mutex_;
  std::mutex mutex_;
  std::map<std::string, int64_t> owners_;  // A stale one costs a second try.
};

}  // namespace space::api::relay
