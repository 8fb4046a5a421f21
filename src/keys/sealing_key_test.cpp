#include "keys/sealing_key.h"

#include "base/testing.h"

namespace space::keys {
namespace {

using testing::FailsWith;
using testing::must;

TEST(SealingKey, MakesKeysThatOnlyTheDataKeyFindsAgain) {
  const storage::Secret data_key = storage::random_key();
  const std::string public_key = must(public_sealing_key(data_key));
  const storage::DataKey made = must(make_sealed_key("2", public_key));
  EXPECT_EQ(opener_of(made.id), "2");
  EXPECT_EQ(opener_of("2"), std::nullopt);
  EXPECT_EQ(must(open_sealed_key(made.id, data_key)).secret.reveal(), made.secret.reveal());
  EXPECT_NE(must(open_sealed_key(made.id, storage::random_key())).secret.reveal(), made.secret.reveal());
  EXPECT_NE(must(make_sealed_key("2", public_key)).secret.reveal(), made.secret.reveal());
  for (const std::string& id :
       {made.id + "00", std::string("sealed-2-zz"), "sealed-2-" + std::string(64, '0')})
    EXPECT_THAT(open_sealed_key(id, data_key), FailsWith(Code::corrupt, "malformed")) << id;
}

}  // namespace
}  // namespace space::keys
