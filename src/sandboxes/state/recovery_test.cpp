#include "sandboxes/state/record.h"

#include "base/testing.h"

namespace space::sandboxes {
namespace {

using ::testing::HasSubstr;

TEST(Recovery, ALossThatNobodyWasToldOfIsNotHiddenByTheNext) {
  SandboxRecord record;
  note_recovery(record, {.cause = "its node was lost", .files_lost_since = Timestamp(24h)});
  note_recovery(record, {.cause = "the guest rebooted"});
  EXPECT_THAT(describe_loss(*record.recovery), HasSubstr("files that it wrote after 1970-01-02T"));
  EXPECT_EQ(record.recovery->cause, "its node was lost; then the guest rebooted");

  record.recovery->is_untold = false;
  note_recovery(record, {.cause = "the guest rebooted"});
  EXPECT_TRUE(record.recovery->is_untold);
  EXPECT_EQ(describe_loss(*record.recovery), "lost its processes, and kept its disk: the guest rebooted");
}

TEST(Recovery, AGuestsWordsStayShortAndFitAHeader) {
  SandboxRecord record;
  for (int i = 0; i < 100; ++i)
    note_recovery(record, {.cause = concat(i, "é\r\nSet-Cookie: ", std::string(300, 'x'))});
  const std::string text = describe_loss(*record.recovery);
  EXPECT_LT(text.size(), 2000U);
  EXPECT_THAT(text, HasSubstr("then 99????Set-Cookie"));
}

}  // namespace
}  // namespace space::sandboxes
