#include "sandboxes/start/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "base/limits.h"
#include "sandboxes/start/warm_pools.h"
#include "sandboxes/state/record.h"

namespace space::sandboxes {
namespace {

using prometheus::Registry;

void set_gauge(Registry& registry, const char* name, const char* help, const prometheus::Labels& labels,
               uint64_t value) {
  auto& family = prometheus::BuildGauge().Name(name).Help(help).Register(registry);
  family.Add(labels).Set(static_cast<double>(value));
}

void set_counter(Registry& registry, const char* name, const char* help, const prometheus::Labels& labels,
                 uint64_t value) {
  auto& family = prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  family.Add(labels).Increment(static_cast<double>(value));
}

void describe_pool(Registry& registry, const WarmPoolStatus& pool) {
  const snapshots::Resources& size = pool.settings.resources;
  const prometheus::Labels labels{{"template", pool.settings.template_name},
                                  {"tenant", pool.settings.tenant},
                                  {"vcpu", concat(size.vcpu)},
                                  {"memory_mib", concat(size.memory_mib)},
                                  {"disk_mib", concat(size.disk_mib)}};
  set_gauge(registry, "spaceport_warm_pool_ready", "VMs that wait in a warm pool", labels, pool.ready);
  set_gauge(registry, "spaceport_warm_pool_wanted", "VMs that a warm pool is filling up to", labels,
            pool.wanted);
  set_gauge(registry, "spaceport_warm_pool_spare", "Spare slots that wait in a warm pool", labels,
            pool.spare);
  set_counter(registry, "spaceport_warm_pool_hits_total", "Creates that took a VM from a warm pool", labels,
              pool.hits);
  set_counter(registry, "spaceport_warm_pool_misses_total", "Creates that found their warm pool empty",
              labels, pool.misses);
}

}  // namespace

struct Metrics::Histograms {
  Registry registry;
  prometheus::Family<prometheus::Histogram>& phases = prometheus::BuildHistogram()
                                                          .Name("spaceport_start_phase_seconds")
                                                          .Help("The time of each phase of a sandbox's start")
                                                          .Register(registry);
};

Metrics::Metrics() : histograms_(std::make_unique<Histograms>()) {}

Metrics::~Metrics() = default;

void Metrics::Stopwatch::lap(std::string_view phase) {
  static const prometheus::Histogram::BucketBoundaries kSeconds{
      0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30};
  const Steady::time_point began = std::exchange(last_, Steady::now());
  metrics_.histograms_->phases.Add({{"kind", kind_}, {"phase", std::string(phase)}}, kSeconds)
      .Observe(std::chrono::duration<double>(last_ - began).count());
}

std::string Metrics::render(const std::vector<SandboxRecord>& sandboxes,
                            const std::vector<WarmPoolStatus>& pools,
                            const machines::Capacity::Report& capacity, Duration upload_lag) const {
  Registry present;
  boost::mp11::mp_for_each<boost::describe::describe_enumerators<State>>([&](auto state) {
    if (state.value == State::deleted) return;
    set_gauge(present, "spaceport_sandboxes", "Sandboxes in each state", {{"state", state.name}},
              std::ranges::count(sandboxes, state.value, &SandboxRecord::state));
  });
  for (const WarmPoolStatus& pool : pools) describe_pool(present, pool);
  set_gauge(present, "spaceport_memory_promised_bytes", "The memory that sandboxes have been promised", {},
            capacity.promised_mib * kMiB);
  set_gauge(present, "spaceport_memory_limit_bytes", "The most memory that may be promised", {},
            capacity.limit_mib * kMiB);
  set_gauge(present, "spaceport_starts_queued", "Starts that wait for memory", {}, capacity.waiting);
  set_counter(present, "spaceport_starts_refused_total", "Starts that were refused for lack of room", {},
              capacity.refused);
  set_gauge(present, "spaceport_snapshot_upload_lag_seconds",
            "The age of the oldest snapshot that is not yet in the store", {}, upload_lag / 1s);

  const prometheus::TextSerializer serializer;
  return serializer.Serialize(histograms_->registry.Collect()) + serializer.Serialize(present.Collect());
}

}  // namespace space::sandboxes
