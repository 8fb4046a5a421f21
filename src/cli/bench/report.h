// The benchmark's results, and how they are judged and shown.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"

namespace space::cli::bench {

using Samples = std::vector<double>;

// By nearest rank, so it is always a value that was seen.
double percentile(Samples samples, double percent);

// The median may be at most, or for a speed at least, `factor` times the baseline's, plus `allowance`.
struct Target {
  double factor = 1;
  double allowance = 0;
  std::optional<double> p99_factor;  // Of the baseline's median too.
};

struct Row {
  std::string name;
  std::string title;
  std::string unit = "ms";
  std::optional<Target> target;
  Samples ours;
  Samples baseline;
  std::string problem;  // Why it was not measured.

  // Empty without a target or a baseline.
  std::optional<bool> met() const;
};

inline constexpr std::string_view kSpeedUnit = "MiB/s";

json::object view(const Row& row);
std::vector<std::vector<std::string>> table_of(const std::vector<Row>& rows);

}  // namespace space::cli::bench
