#include "cli/tar.h"

#include <archive.h>
#include <archive_entry.h>

#include "base/testing.h"

namespace space::cli {
namespace {

using testing::must;

struct Member {
  std::string path;
  mode_t mode = S_IFREG | 0644;
  std::string link;  // A hard link, unless `mode` says symbolic.
};

std::string tar_of(const std::vector<Member>& members) {
  std::string bytes(64 * kKiB, '\0');
  size_t used = 0;
  const std::unique_ptr<archive, decltype(&archive_free)> writer(archive_write_new(), archive_free);
  archive_write_set_format_gnutar(writer.get());
  archive_write_open_memory(writer.get(), bytes.data(), bytes.size(), &used);
  for (const Member& member : members) {
    const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(),
                                                                              archive_entry_free);
    archive_entry_set_pathname(entry.get(), member.path.c_str());
    archive_entry_set_mode(entry.get(), member.mode);
    if (!member.link.empty()) {
      (S_ISLNK(member.mode) ? archive_entry_set_symlink : archive_entry_set_hardlink)(entry.get(),
                                                                                      member.link.c_str());
    }
    EXPECT_EQ(archive_write_header(writer.get(), entry.get()), ARCHIVE_OK);
  }
  archive_write_close(writer.get());
  return bytes.substr(0, used);
}

Status unpack(const fs::path& folder, std::string_view bytes) {
  must(make_folder(folder));
  return unpack_into(folder, [&](std::span<char> buffer) -> Result<size_t> {
    const size_t size = bytes.copy(buffer.data(), buffer.size());
    bytes.remove_prefix(size);
    return size;
  });
}

TEST(Tar, AHostileArchiveTouchesNothingOutside) {
  const testing::TempFolder root;
  const fs::path outside = root.path() / "outside";
  const fs::path victim = outside / "victim";
  must(make_folder(outside));
  must(write_file(victim, "mine"));
  const Member door{"door", S_IFLNK | 0777, outside};
  for (const auto& members :
       std::vector<std::vector<Member>>{{{"../outside/victim"}},
                                        {{victim}},
                                        {door, {"door/victim"}},
                                        {{.path = "copy", .link = victim}},
                                        {{.path = "copy", .link = "../outside/victim"}},
                                        {door, {.path = "copy", .link = "door/victim"}}}) {
    EXPECT_FALSE(unpack(root.path() / "inside", tar_of(members))) << members.back().path;
    EXPECT_EQ(must(read_file(victim)), "mine");
    EXPECT_EQ(fs::hard_link_count(victim), 1);
  }
  must(unpack(root.path() / "inside", tar_of({{"alias", S_IFLNK | 0777, victim}, {"alias"}})));
  EXPECT_EQ(must(read_file(victim)), "mine");
}

TEST(Tar, MakesNoDeviceOrSetIdFile) {
  const testing::TempFolder root;
  must(unpack(root.path(), tar_of({{"device", S_IFCHR | 0666}, {"program", S_IFREG | 06700}})));
  EXPECT_THAT(must(list_folder(root.path())), ::testing::ElementsAre("program"));
  EXPECT_EQ(fs::status(root.path() / "program").permissions(), fs::perms::owner_all);
}

TEST(Tar, KeepsNamesAsTheBytesTheyAre) {
  const testing::TempFolder root;
  const fs::path name = fs::path(std::string(200, 'n')) / "é e\u0301 \xff\n";
  must(make_folder(root.path() / "from" / name.parent_path()));
  must(write_file(root.path() / "from" / name, "content"));
  std::string bytes;
  must(pack_folder(root.path() / "from", [&](std::string_view piece) -> Status {
    bytes += piece;
    return {};
  }));
  must(unpack(root.path() / "to", bytes));
  EXPECT_EQ(must(read_file(root.path() / "to" / name)), "content");
}

}  // namespace
}  // namespace space::cli
