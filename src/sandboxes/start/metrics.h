#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/clock.h"
#include "machines/capacity.h"

namespace space::sandboxes {

struct WarmPoolStatus;
struct SandboxRecord;

// How long starts take, and what else Prometheus is told of this node. Safe from any thread.
class Metrics {
 public:
  // Times the phases of one start, each from the end of the one before.
  class Stopwatch {
   public:
    Stopwatch(Metrics& metrics, std::string_view kind) : metrics_(metrics), kind_(kind) {}

    void lap(std::string_view phase);

   private:
    Metrics& metrics_;
    std::string kind_;
    Steady::time_point last_ = Steady::now();
  };

  Metrics();
  ~Metrics();

  // In Prometheus's text format.
  std::string render(const std::vector<SandboxRecord>& sandboxes, const std::vector<WarmPoolStatus>& pools,
                     const machines::Capacity::Report& capacity, Duration upload_lag) const;

 private:
  struct Histograms;
  std::unique_ptr<Histograms> histograms_;
};

}  // namespace space::sandboxes
