#pragma once

#include "api/relay/destination.h"
#include "api/relay/passage.h"

namespace space::api::relay {

// One listener of an API replica, which passes each request to a node and keeps nothing that matters.
class ReplicaPlane final : public http::Handler {
 public:
  ReplicaPlane(cluster::Plane plane, Destinations& destinations, cluster::Links& links,
               cluster::Directory& directory)
      : plane_(plane), destinations_(destinations), links_(links), directory_(directory) {}

  void handle(http::Exchange& exchange) override;
  http::Response refuse(const Error& error) override;

 private:
  Status dispatch(http::Exchange& exchange);
  Status pass_control(http::Exchange& exchange, Passage& passage);
  Status pass_create(http::Exchange& exchange, Passage& passage, const std::string& tenant);
  Status answer_readiness(http::Exchange& exchange) const;
  Status gather_metrics(http::Exchange& exchange, Passage& passage) const;
  Status deliver(http::Exchange& exchange, Passage& passage,
                 const std::function<Result<Destination>()>& find);

  const cluster::Plane plane_;
  Destinations& destinations_;
  cluster::Links& links_;
  cluster::Directory& directory_;
};

}  // namespace space::api::relay
