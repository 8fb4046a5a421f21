// debugfs makes the disks and their journals, and e2fsck says what a replay should give.
#include "templates/image/disk_files.h"

#include <random>

#include "base/limits.h"
#include "base/subprocess.h"
#include "base/testing.h"
#include "protocol/file_walk.h"
#include "templates/image/ext4_journal.h"

namespace space::templates {
namespace {

using testing::FailsWith;
using testing::must;

class GuestsDisk : public ::testing::Test {
 protected:
  void format(const std::string& features = "^64bit,metadata_csum") const {
    must(remove_tree(disk_));
    must(run_program({"mke2fs", "-q", "-t", "ext4", "-b", "4096", "-O", features, disk_, "16M"}));
  }

  std::string edit(const std::string& requests) const {
    must(write_file(folder_.path() / "requests", requests));
    return must(run_program({"debugfs", "-w", "-f", folder_.path() / "requests", disk_}));
  }

  std::string local(std::string_view bytes) {
    const fs::path path = folder_.path() / concat("local", ++locals_);
    must(write_file(path, bytes));
    fs::permissions(path, fs::perms(0644));
    return path;
  }

  Result<std::string> read(const fs::path& path, const guest::Account& reader = {}) const {
    const Fd disk = TRY(open_file(disk_, O_RDONLY));
    const DiskFiles files = TRY(DiskFiles::open(disk.get()));
    std::string bytes;
    TRY(files.copy_out(TRY(files.open_regular(path, reader)), 0, kMiB, [&](std::string_view piece) {
      bytes += piece;
      return Status();
    }));
    return bytes;
  }

  Result<std::vector<std::string>> paths_below(const std::string& root) const {
    const Fd disk = TRY(open_file(disk_, O_RDONLY));
    std::vector<std::string> paths;
    TRY(TRY(DiskFiles::open(disk.get())).walk(root, [&](std::string_view entries) {
      while (!entries.empty()) {
        entries.remove_prefix(protocol::kWalkHeaderBytes);
        entries.remove_prefix(paths.emplace_back(entries.substr(0, entries.find('\0'))).size() + 1);
      }
      return Status();
    }));
    return paths;
  }

  std::string block_of(const std::string& path, int block) const {
    return std::string(split(trim(edit(concat("bmap ", path, ' ', block))), '\n').back());
  }

  const testing::TempFolder folder_;
  const fs::path disk_ = folder_.path() / "disk";
  int locals_ = 0;
};

TEST_F(GuestsDisk, LinksLeadNowhereButWithinIt) {
  format();
  edit(concat("mkdir etc\nmkdir etc/sub\nwrite ", local("the guest's"), " etc/passwd\n",
              "symlink absolute /etc/passwd\nsymlink climbs ../../../etc/sub/../passwd\nsymlink loop loop\n",
              "symlink host /proc/self/exe\nsymlink long ", std::string(100, '/'), "etc\nmknod pipe p\n"));
  for (const char* path : {"/absolute", "/climbs", "/long/passwd"})
    EXPECT_EQ(must(read(path)), "the guest's");
  EXPECT_THAT(read("/host"), FailsWith(Code::not_found, "open /host: No such file"));
  EXPECT_THAT(read("/loop"), FailsWith(Code::invalid, "Too many levels"));
  EXPECT_THAT(read("/absolute/below"), FailsWith(Code::invalid, "Not a directory"));
  EXPECT_THAT(read("/long"), FailsWith(Code::invalid, "is a directory"));
  EXPECT_THAT(read("/pipe"), FailsWith(Code::invalid, "is not a regular file"));
}

TEST_F(GuestsDisk, IsListedDepthFirstWithoutTheAgentsFiles) {
  format();
  edit(
      "mkdir etc\nmkdir etc/b\nmkdir etc/a.d\nmkdir etc/a\nmkdir etc/a/z\nmkdir etc/hostname\n"
      "symlink link etc/a\nsymlink broken nowhere\n");
  using Paths = std::vector<std::string>;
  EXPECT_EQ(must(paths_below("/etc")), (Paths{"/etc", "/etc/a", "/etc/a/z", "/etc/a.d", "/etc/b"}));
  EXPECT_EQ(must(paths_below("/link/")), (Paths{"/link/", "/link/z"}));
  EXPECT_EQ(must(paths_below("/broken")), Paths{"/broken"});
  EXPECT_EQ(must(paths_below("/missing")), Paths());
  edit("link etc etc/a/circle\n");
  EXPECT_THAT(paths_below("/"), FailsWith(Code::corrupt, "directory corrupted"));
}

TEST_F(GuestsDisk, ShowsWhatItsJournalHasCommitted) {
  const auto blocks = [](std::string_view letters) {
    std::string bytes;
    for (const char letter : letters) bytes.append(4096, letter);
    return bytes;
  };
  const std::string escaped = concat(kJournalMagic, std::string(4092, 'E'));
  for (const auto& [features, opening] :
       {std::pair("^64bit,^metadata_csum", "jo"), std::pair("64bit,^metadata_csum", "jo"),
        std::pair("^64bit,metadata_csum", "jo -c -v 2"), std::pair("64bit,metadata_csum", "jo -c -v 3")}) {
    SCOPED_TRACE(features);
    format(features);
    edit(concat("write ", local(blocks("abcde")), " file\n"));
    std::vector<std::string> at;
    for (int block = 0; block < 5; ++block) at.push_back(block_of("file", block));
    edit(concat(opening, "\njw -b ", at[0], ',', at[1], ',', at[2], ' ',
                local(blocks("ABC")),                                              // Three copies,
                "\njw -b ", at[1], ',', at[3], ' ', local(blocks("X") + escaped),  // a newer one,
                "\njw -r ", at[2],                                                 // one taken back,
                "\njw -c -b ", at[4], ' ', local(blocks("N")), "\njc\n"));         // and one not committed.
    const std::string expected = blocks("AXc") + escaped + blocks("e");
    EXPECT_TRUE(must(read("/file")) == expected);
    must(run_program({"e2fsck", "-y", "-E", "journal_only", disk_}));
    EXPECT_TRUE(must(read("/file")) == expected);
  }
}

TEST_F(GuestsDisk, ThatIsNoFileSystemIsRefused) {
  must(write_file(disk_, std::string(kMiB, 'x')));
  EXPECT_THAT(read("/file"), FailsWith(Code::corrupt, "Bad magic"));
}

// Under the sanitizers, this is what shows that no damage leads this code astray.
TEST_F(GuestsDisk, WithRandomDamageIsReadOrRefused) {
  format("^metadata_csum");
  edit(concat("mkdir a\nmkdir a/b\nwrite ", local("text"), " a/b/file\nsymlink link a/b/file\n"));
  const std::string whole = must(read_file(disk_));
  const Fd disk = must(open_file(disk_, O_WRONLY));
  std::vector<size_t> used;
  for (size_t at = 4096; at < whole.size(); ++at) {
    if (whole[at] != 0 && whole[at] != '\xff') used.push_back(at);
  }
  std::mt19937_64 random(used.size());
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    const size_t at = used[random() % used.size()] + (random() % 2);
    must(write_at(disk.get(), std::string(1, static_cast<char>(random())), at));
    const bool is_listed = paths_below("/").has_value();
    refused += read("/link", {.uid = 7}) && is_listed ? 0 : 1;
    must(write_at(disk.get(), whole.substr(at, 1), at));
  }
  EXPECT_GT(refused, 0);
  EXPECT_EQ(must(read("/link")), "text");
}

}  // namespace
}  // namespace space::templates
