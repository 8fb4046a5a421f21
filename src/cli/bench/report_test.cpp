#include "cli/bench/report.h"

#include <numeric>

#include "base/testing.h"

namespace space::cli::bench {
namespace {

TEST(BenchReport, PercentilesAreByNearestRank) {
  Samples hundred(100);
  std::iota(hundred.rbegin(), hundred.rend(), 1);
  EXPECT_EQ(percentile(hundred, 50), 50);
  EXPECT_EQ(percentile(hundred, 99), 99);
  EXPECT_EQ(percentile({3, 1, 2}, 50), 2);
  EXPECT_EQ(percentile({3, 1, 2}, 90), 3);
  EXPECT_EQ(percentile({7}, 50), 7);
}

TEST(BenchReport, ATimeMustStayBelowItsTargetAndASpeedAbove) {
  Row row{.target = Target{.factor = 0.5, .allowance = 1}, .ours = {6}, .baseline = {10}};
  EXPECT_EQ(row.met(), true);
  row.ours = {6.1};
  EXPECT_EQ(row.met(), false);
  row.unit = kSpeedUnit;
  EXPECT_EQ(row.met(), true);
}

TEST(BenchReport, ASlowTailMissesToo) {
  const Row row{.target = Target{.factor = 0.15, .p99_factor = 0.4}, .ours = {1, 1, 5}, .baseline = {10}};
  EXPECT_EQ(view(row).at("verdict"), "missed");
}

TEST(BenchReport, NothingIsJudgedThatWasNotCompared) {
  Row row{.target = Target{}, .ours = {1}};
  EXPECT_EQ(view(row).at("verdict"), "no baseline");
  EXPECT_TRUE(view(row).at("ratio").is_null());
  row.problem = "no room";
  EXPECT_EQ(view(row).at("verdict"), "not measured");
}

}  // namespace
}  // namespace space::cli::bench
