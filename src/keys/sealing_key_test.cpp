#include "keys/sealing_key.h"

#include "base/testing.h"
#include "keys/key_object.h"

namespace space::keys {
namespace {

using testing::FailsWith;
using testing::must;

TEST(SealingKey, MakesKeysThatOnlyTheDataKeyFindsAgain) {
  const Secret data_key = storage::random_key();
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

TEST(CustomerKey, IsRefusedIfItCouldLeaveItsPlaceInARequest) {
  const KeySource good{
      .provider = ProviderKind::vault, .key = "k", .address = "http://127.0.0.1:1", .token = "t"};
  EXPECT_EQ(must(open_customer_key(good, {}))->name(), "vault:transit/k");
  for (const auto& [member, value] : std::vector<std::pair<std::string KeySource::*, std::string>>{
           {&KeySource::key, "../sys"},
           {&KeySource::mount, "a/../b"},
           {&KeySource::token, "t\r\nX: y"},
           {&KeySource::token, ""},
           {&KeySource::vault_namespace, "a\nb"},
           {&KeySource::address, "file:///etc"},
           {&KeySource::address, "http://user:word@127.0.0.1"}}) {
    KeySource bad = good;
    bad.*member = value;
    EXPECT_THAT(open_customer_key(bad, {}), FailsWith(Code::invalid, "")) << value;
  }
}

}  // namespace
}  // namespace space::keys
