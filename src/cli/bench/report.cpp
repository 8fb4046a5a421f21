#include "cli/bench/report.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace space::cli::bench {
namespace {

std::string decimal(double number, int places) {
  std::array<char, 64> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), number, std::chars_format::fixed, places).ptr};
}

double median(const Samples& samples) {
  return percentile(samples, 50);
}

bool is_compared(const Row& row) {
  return !row.ours.empty() && !row.baseline.empty() && median(row.baseline) > 0;
}

json::value summary(const Samples& samples) {
  if (samples.empty()) return nullptr;
  return json::object{{"count", samples.size()},
                      {"p50", median(samples)},
                      {"p90", percentile(samples, 90)},
                      {"p99", percentile(samples, 99)}};
}

std::string target_text(const Row& row) {
  if (!row.target) return "";
  const Target& target = *row.target;
  if (target.factor == 0) return concat(decimal(target.allowance, 1), ' ', row.unit);
  return concat(decimal(target.factor, 2), 'x',
                target.allowance > 0 ? concat(" + ", decimal(target.allowance, 0), ' ', row.unit) : "",
                target.p99_factor ? concat(", p99 ", decimal(*target.p99_factor, 2), 'x') : "");
}

std::string verdict(const Row& row) {
  if (!row.problem.empty()) return "not measured";
  if (const auto met = row.met()) return *met ? "met" : "missed";
  return row.target ? "no baseline" : "";
}

}  // namespace

double percentile(Samples samples, double percent) {
  std::ranges::sort(samples);
  const auto rank = static_cast<size_t>(std::ceil(percent * static_cast<double>(samples.size()) / 100));
  return samples.at(std::max<size_t>(rank, 1) - 1);
}

std::optional<bool> Row::met() const {
  if (!target || ours.empty() || (target->factor > 0 && !is_compared(*this))) return std::nullopt;
  const double bare = baseline.empty() ? 0 : median(baseline);
  const double bound = (target->factor * bare) + target->allowance;
  if (unit == kSpeedUnit) return median(ours) >= bound;
  return median(ours) <= bound && (!target->p99_factor || percentile(ours, 99) <= *target->p99_factor * bare);
}

json::object view(const Row& row) {
  const bool compared = is_compared(row);
  return {{"name", row.name},
          {"title", row.title},
          {"unit", row.unit},
          {"spaceport", summary(row.ours)},
          {"baseline", summary(row.baseline)},
          {"ratio", compared ? json::value(median(row.ours) / median(row.baseline)) : nullptr},
          {"difference", compared ? json::value(median(row.ours) - median(row.baseline)) : nullptr},
          {"target", target_text(row)},
          {"verdict", verdict(row)},
          {"problem", row.problem.empty() ? nullptr : to_json(row.problem)}};
}

std::vector<std::vector<std::string>> table_of(const std::vector<Row>& rows) {
  std::vector<std::vector<std::string>> table{
      {"ROW", "UNIT", "N", "P50", "P90", "P99", "BASELINE", "RATIO", "DIFFERENCE", "TARGET", "VERDICT"}};
  for (const Row& row : rows) {
    const auto at = [](const Samples& samples, double percent) {
      return samples.empty() ? "-" : decimal(percentile(samples, percent), 1);
    };
    const bool compared = is_compared(row);
    table.push_back({row.title, row.unit, concat(row.ours.size()), at(row.ours, 50), at(row.ours, 90),
                     at(row.ours, 99), at(row.baseline, 50),
                     compared ? decimal(median(row.ours) / median(row.baseline), 2) : "-",
                     compared ? decimal(median(row.ours) - median(row.baseline), 1) : "-", target_text(row),
                     verdict(row)});
  }
  return table;
}

}  // namespace space::cli::bench
