#include "templates/image/base_image.h"

#include "base/archive_files.h"
#include "base/testing.h"

namespace space::templates {
namespace {

using testing::FailsWith;
using testing::must;

TEST(Initramfs, HoldsTheAgentAndModulesAndDependsOnNothingElse) {
  const testing::TempFolder folder;
  const BaseImage image{.modules = folder.path()};
  must(write_file(folder.path() / "11-second.ko", "two"));
  must(write_file(folder.path() / "10-first.ko", "one"));
  const std::string initramfs = must(make_initramfs(image));

  EXPECT_TRUE(initramfs.starts_with("070701")) << "Linux reads only the newc format";
  EXPECT_EQ(initramfs.size() % 4096, 0) << "or QEMU may load it over the ACPI tables";
  EXPECT_TRUE(must(read_from_archive(initramfs, "init")).starts_with("\177ELF"));
  EXPECT_EQ(must(read_from_archive(initramfs, "modules/10-first.ko")), "one");
  EXPECT_EQ(must(read_from_archive(initramfs, "modules/11-second.ko")), "two");
  EXPECT_EQ(must(read_from_archive(initramfs, "dev/console")), "");
  EXPECT_THAT(read_from_archive(initramfs, "other"), FailsWith(Code::not_found, "other"));

  fs::last_write_time(folder.path() / "10-first.ko", fs::file_time_type::clock::now() - std::chrono::days(9));
  EXPECT_TRUE(must(make_initramfs(image)) == initramfs);
}

TEST(BaseImage, RefusesAMirrorThatIsNoAddress) {
  const testing::TempFolder folder;
  for (const char* mirror :
       {"127.0.0.1/debian", "--help", "http://127.0.0.1/ bookworm", "http://127.0.0.1/\r"}) {
    EXPECT_THAT(
        ensure_base_image({.cache_dir = folder.path(), .debian_mirror = mirror}, [](std::string_view) {}),
        FailsWith(Code::invalid, "debian_mirror"));
  }
  EXPECT_TRUE(must(list_folder(folder.path())).empty());
}

}  // namespace
}  // namespace space::templates
