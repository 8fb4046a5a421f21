#include "templates/image/registries.h"

#include "base/testing.h"

namespace space::templates {
namespace {

using testing::FailsWith;
using testing::must;

TEST(ImageReferences, NameTheirRegistry) {
  EXPECT_EQ(must(ImageReference::parse("team/app:1")).registry, must(ImageReference::parse("app")).registry);
  const ImageReference pinned = must(ImageReference::parse("registry.test:5000/app:1@sha256:ab"));
  EXPECT_EQ(pinned.registry, "registry.test:5000");
  EXPECT_EQ(pinned.text, "registry.test:5000/app@sha256:ab");
  for (const char* bad : {"", "a b", "/etc/passwd", "https://registry.test/app", "a\"b"})
    EXPECT_THAT(ImageReference::parse(bad), FailsWith(Code::invalid, "is not an image's name"));
}

TEST(ImageReferences, GetOnlyTheirOwnRegistrysLogin) {
  const ImageReference image = must(ImageReference::parse("registry.test/app"));
  EXPECT_EQ(auth_file_for(image, {{"other.test", "a", "b"}}), R"({"auths":{}})");
  EXPECT_EQ(auth_file_for(image, {{"https://registry.test/v2/", "a", "b"}, {"", "c", "d"}}),
            R"({"auths":{"registry.test":{"auth":"YTpi"}}})");
}

}  // namespace
}  // namespace space::templates
