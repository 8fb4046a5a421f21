#pragma once

#include "api/site.h"

namespace space::api::admin {

// In Prometheus's text format.
std::string render_tenant_metrics(const Site& site);

}  // namespace space::api::admin
