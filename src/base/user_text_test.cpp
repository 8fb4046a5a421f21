#include "base/files.h"

#include "base/testing.h"

namespace space {
namespace {

TEST(UserText, LosesItsByteOrderMarkAndIsNeverUtf16) {
  const testing::TempFolder folder;
  const auto saved_as = [&](const std::string& bytes) {
    testing::must(write_file(folder.path() / "file", bytes));
    return read_user_file(folder.path() / "file", 100);
  };
  EXPECT_EQ(testing::must(saved_as("\xEF\xBB\xBF.env\r\n")), ".env\r\n");
  EXPECT_THAT(saved_as(std::string("\xFF\xFE.\0e\0", 6)),
              testing::FailsWith(Code::invalid, "file: this is not UTF-8"));
}

}  // namespace
}  // namespace space
