#include "storage/cipher.h"

#include "base/testing.h"

namespace space::storage {
namespace {

using namespace space::testing;

static_assert(!std::is_convertible_v<Secret, std::string_view>);

TEST(Cipher, OpensOnlyWithTheSameKeyBytesAndBinding) {
  const Secret key = random_key();
  std::string sealed = seal(key, "plain", "mine");
  EXPECT_EQ(must(unseal(key, sealed, "mine")), "plain");
  EXPECT_EQ(must(unseal(key, seal(key, "", ""), "")), "");
  EXPECT_NE(sealed, seal(key, "plain", "mine"));
  EXPECT_THAT(unseal(key, sealed, "yours"), FailsWith(Code::corrupt, "altered"));
  EXPECT_THAT(unseal(random_key(), sealed, "mine"), FailsWith(Code::corrupt, "another key"));
  EXPECT_THAT(unseal(key, "short", "mine"), FailsWith(Code::corrupt, "cut short"));
  sealed[13] ^= 1;
  EXPECT_THAT(unseal(key, sealed, "mine"), FailsWith(Code::corrupt, "altered"));
}

}  // namespace
}  // namespace space::storage
