// e2fsck and debugfs judge what the layers leave on a disk.
#include "templates/image/layer.h"

#include <archive.h>
#include <archive_entry.h>

#include <random>

#include "base/limits.h"
#include "base/subprocess.h"
#include "base/testing.h"
#include "templates/image/deleted_data.h"
#include "templates/image/disk.h"

namespace space::templates {
namespace {

using testing::FailsWith;
using ::testing::HasSubstr;
using testing::must;

struct LayerMember {
  std::string path;
  std::string bytes;  // Or a link's target.
  mode_t mode = S_IFREG | 0644;
  uint32_t owner = 0;
  bool is_hard_link = false;
  std::string capability;
};

class Layers : public ::testing::Test {
 protected:
  Layers() { must(make_empty_disk(disk_, {})); }

  Status apply(const std::vector<LayerMember>& members, uint64_t limit = kGiB) {
    write_layer_file(members);
    const Fd layer = TRY(open_file(layer_, O_RDONLY));
    const Fd disk = TRY(open_file(disk_, O_RDWR));
    const uint64_t bytes = TRY(make_way_for_layer(layer.get(), disk.get(), limit));
    if (bytes > TRY(file_size(disk.get()))) TRY(grow_disk(disk_, bytes, {}));
    TRY(write_layer(layer.get(), disk.get()));
    TRY(run_program({"e2fsck", "-fn", disk_}));
    return {};
  }

  std::string ask(const std::string& request) const {
    const std::string answer = must(run_program({"debugfs", "-R", request, disk_}));
    return answer.substr(answer.find('\n') + 1);  // It starts with its version.
  }

  // Each file's bytes, by path.
  std::map<std::string, std::string> files() const {
    const testing::TempFolder copy;
    ask(concat("rdump / ", copy.path()));
    std::map<std::string, std::string> found;
    for (const auto& entry : fs::recursive_directory_iterator(copy.path())) {
      if (fs::is_regular_file(entry.symlink_status()))
        found[entry.path().lexically_relative(copy.path())] = must(read_file(entry.path()));
    }
    return found;
  }

  const testing::TempFolder folder_;
  const fs::path disk_ = folder_.path() / "disk";
  const fs::path layer_ = folder_.path() / "layer";

 private:
  void write_layer_file(const std::vector<LayerMember>& members) const {
    const std::unique_ptr<archive, decltype(&archive_free)> tar(archive_write_new(), archive_free);
    archive_write_set_format_pax_restricted(tar.get());
    archive_write_open_filename(tar.get(), layer_.c_str());
    for (const LayerMember& member : members) {
      archive_entry* entry = archive_entry_new();
      archive_entry_set_pathname(entry, member.path.c_str());
      archive_entry_set_mode(entry, member.mode);
      archive_entry_set_uid(entry, member.owner);
      if (member.is_hard_link) {
        archive_entry_set_hardlink(entry, member.bytes.c_str());
      } else if (S_ISLNK(member.mode)) {
        archive_entry_set_symlink(entry, member.bytes.c_str());
      } else {
        archive_entry_set_size(entry, std::ssize(member.bytes));
      }
      if (!member.capability.empty()) {
        archive_entry_xattr_add_entry(entry, "security.capability", member.capability.data(),
                                      member.capability.size());
      }
      archive_write_header(tar.get(), entry);
      archive_write_data(tar.get(), member.bytes.data(), member.bytes.size());
      archive_entry_free(entry);
    }
  }
};

using FileMap = std::map<std::string, std::string>;

TEST_F(Layers, KeepOwnersModesLinksAndNames) {
  const std::string far(200, 'x');
  must(apply({{"bin/su", "program", S_IFREG | 04755, 100000, false, "raw"},
              {.path = "bin/again", .bytes = "bin/su", .is_hard_link = true},
              {"near", "bin", S_IFLNK | 0777},
              {"far", far, S_IFLNK | 0777},
              {"pipe", "", S_IFIFO | 0600},
              {"caf\xC3\xA9", concat(std::string(200000, '\0'), "end")}}));
  const std::string status = ask("stat /bin/again");
  for (const char* fact : {"04755", "User: 100000", "Links: 2", "security.capability (3)"})
    EXPECT_THAT(status, HasSubstr(fact));
  EXPECT_EQ(ask("cat /far"), far);
  EXPECT_THAT(ask("stat /pipe"), HasSubstr("FIFO"));
  EXPECT_EQ(files().at("caf\xC3\xA9"), concat(std::string(200000, '\0'), "end"));
}

TEST_F(Layers, WhiteoutsHideOnlyWhatIsBeneath) {
  must(apply(
      {{"a/old", "1"}, {"a/deep/old", "1"}, {"b/gone/x", "1"}, {"b/kept", "1"}, {"l", "b", S_IFLNK | 0777}}));
  must(apply({{"a/new", "2"},
              {"a/.wh..wh..opq"},
              {"b/.wh.gone"},
              {"b/.wh.never"},
              {"b/.wh..."},
              {"l", "", S_IFDIR | 0755},
              {"l/.wh..wh..opq"}}));
  EXPECT_EQ(files(), (FileMap{{"a/new", "2"}, {"b/kept", "1"}}));
}

TEST_F(Layers, PathsAndLinksStayWithinTheImage) {
  const std::string outside = folder_.path() / "outside";
  must(make_folder(outside));
  must(apply({{"../../up", "1"},
              {outside + "/absolute", "2"},
              {"link", outside, S_IFLNK | 0777},
              {"link/through", "3"},
              {"climb", "../../..", S_IFLNK | 0777},
              {"climb/top", "4"}}));
  const std::string inside = outside.substr(1);
  EXPECT_EQ(files(),
            (FileMap{{"up", "1"}, {inside + "/absolute", "2"}, {inside + "/through", "3"}, {"top", "4"}}));
  EXPECT_THAT(must(list_folder(outside)), ::testing::IsEmpty());
  EXPECT_THAT(apply({{.path = "stolen", .bytes = "../layer", .is_hard_link = true}}),
              FailsWith(Code::invalid, "the image lacks"));
}

TEST_F(Layers, WhatWasDeletedCanBeErased) {
  must(apply({{"kept", "KEPT"},
              {"whited-out", "SECRET-1"},
              {"removed", "SECRET-2"},
              {"open", "SECRET-3"},
              {"link", "SECRET-4", S_IFLNK | 0777},
              {"reserved-anew", "SECRET-5"}}));
  must(apply({{".wh.whited-out"}}));
  const auto edit = [&](const std::string& request) {
    must(run_program({"debugfs", "-w", "-R", request, disk_}));
  };
  // The last marks its one extent as unwritten.
  for (const char* request :
       {"rm /removed", "rm /link", "sif /open links_count 0", "sif /reserved-anew block[4] 0x8001"})
    edit(request);
  const Fd disk = must(open_file(disk_, O_RDWR));
  const uint64_t in_journal = parse_integer<uint64_t>(trim(ask("bmap <8> 1"))).value();
  must(write_at(disk.get(), "SECRET-6", in_journal * 4096));
  const auto secrets = [&] {
    return run_program({"grep", "--text", "--only-matching", "SECRET-.", disk_}).value_or("");
  };
  ASSERT_EQ(std::ranges::count(secrets(), '\n'), 6);

  must(erase_deleted_data(disk.get()));
  EXPECT_EQ(secrets(), "");
  edit("sif /open links_count 1");
  must(run_program({"e2fsck", "-fn", disk_}));
  EXPECT_EQ(ask("cat /kept"), "KEPT");
}

TEST_F(Layers, NothingIsErasedFromADiskThatCannotBeTrusted) {
  const Fd disk = must(open_file(disk_, O_RDWR));
  must(run_program({"debugfs", "-w", "-R", "feature needs_recovery", disk_}));
  EXPECT_THAT(erase_deleted_data(disk.get()), FailsWith(Code::invalid, "needs recovery"));
  fs::resize_file(disk_, kMiB);
  EXPECT_THAT(erase_deleted_data(disk.get()), FailsWith(Code::invalid, "not the one that it was given"));
}

TEST_F(Layers, LoopsAreRefused) {
  EXPECT_THAT(apply({{"loop", "loop", S_IFLNK | 0777}, {"loop/file"}}),
              FailsWith(Code::invalid, "form a loop"));
}

TEST_F(Layers, TheDiskGrowsForManyFilesUpToTheLimit) {
  std::vector<LayerMember> members;
  members.reserve(9000);
  for (int i = 0; i < 9000; ++i) members.push_back({concat("many/file-", i)});
  EXPECT_THAT(apply(members, kDiskGrowthBytes), FailsWith(Code::too_large, "max_image_mib"));
  must(apply(members));
  EXPECT_EQ(fs::file_size(disk_), 2 * kDiskGrowthBytes);
  must(apply({{"many/.wh..wh..opq"}, {"many/last", "1"}}));
  EXPECT_EQ(files(), (FileMap{{"many/last", "1"}}));
}

TEST_F(Layers, RandomOnesMatchAModel) {
  std::mt19937 random(7);  // NOLINT(cert-msc32-c,cert-msc51-cpp): it must repeat.
  const auto any_folder = [&] { return concat('d', random() % 3, "/d", random() % 3, '/'); };
  FileMap model;
  for (int round = 0; round < 12; ++round) {
    const std::string emptied = any_folder();
    const std::string removed = concat(any_folder(), random() % 6);
    std::erase_if(model,
                  [&](const auto& file) { return file.first.starts_with(emptied) || file.first == removed; });
    std::vector<LayerMember> members;
    for (int i = 0; i < 20; ++i) {
      members.push_back(
          {concat(any_folder(), random() % 6), std::string(random() % 20000, 'a' + (random() % 26))});
      model[members.back().path] = members.back().bytes;
    }
    members.push_back({emptied + ".wh..wh..opq"});
    members.push_back({concat(removed.substr(0, removed.size() - 1), ".wh.", removed.back())});
    must(apply(members));
  }
  EXPECT_TRUE(files() == model);
}

}  // namespace
}  // namespace space::templates
