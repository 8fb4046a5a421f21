#include <sys/stat.h>

#include "storage/testing.h"

namespace space::storage {
namespace {

using namespace space::testing;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Snapshots : public ::testing::Test, public Bench {
 protected:
  // A put of one pack's worth writes its data, then its tree.
  std::string data_pack(size_t put) { return must(objects.list("packs")).at(2 * put).name; }
  std::string tree_pack(size_t put) { return must(objects.list("packs")).at((2 * put) + 1).name; }

  // "second" shares the chunks of "first"; "apart" shares nothing.
  void put_three() {
    patch(work / "disk", 0, noise(1, 100 * kKiB));
    must(put("first"));
    patch(work / "disk", kGiB, "more");
    must(put("second", "first"));
    fs::remove(work / "disk");
    patch(work / "disk", 0, noise(2, 40 * kKiB));
    must(put("apart"));
  }

  Status get(std::string_view id) { return store->get(id, temp.path() / "out"); }
};

TEST_F(Snapshots, RestoreFromTheObjectStoreAloneAndKeepHoles) {
  patch(work / "disk", (5 * kGiB) - 3, noise(1, 50001));
  patch(work / "disk", 0, std::string(kMiB, '\0'));
  fs::resize_file(work / "disk", 10 * kGiB);
  patch(work / "devices", 0, "odd size");
  patch(work / "empty", 0, "");
  const PutReport report = must(put("one"));
  EXPECT_EQ(report.added_bytes, objects.stored_bytes());
  EXPECT_LT(report.read_bytes, 2 * kMiB);

  restart();
  EXPECT_THAT(must(store->list()), ElementsAre("one"));
  EXPECT_EQ(must(store->metadata("one")), "about one");
  must(get("one"));
  EXPECT_EQ(fingerprint(temp.path() / "out"), saved["one"]);
  struct stat status{};
  ASSERT_EQ(::stat((temp.path() / "out/disk").c_str(), &status), 0);
  EXPECT_LT(status.st_blocks * 512, 256 * kKiB);
}

// The disk's pages, from last to first, with a page of its own and a page of zeros after every third.
std::string cache_of(std::string_view disk) {
  std::string memory;
  for (size_t page = disk.size() / kPieceBytes; page-- > 0;) {
    memory += page_of(disk, page);
    if (page % 3 == 0) memory += noise(100 + page, kPieceBytes) + std::string(kPieceBytes, '\0');
  }
  return memory;
}

TEST_F(Snapshots, APageInMemoryAndOnDiskIsStoredOnceAndOutlivesTheFile) {
  const std::string file = noise(1, 3 * kMiB);
  patch(work / "disk", kGiB, file);
  patch(work / "memory", 0, cache_of(file));
  EXPECT_LT(must(put("cached")).added_bytes, (4 * kMiB) + (100 * kKiB));
  expect_all_restore();

  patch(work / "disk", kGiB, std::string(file.size(), '\0'));
  EXPECT_LT(must(put("deleted", "cached")).added_bytes, kKiB);
  remove("cached");
  must(store->collect());
  restart();
  expect_all_restore();
  EXPECT_THAT(must(store->verify()).damage, IsEmpty());
}

TEST_F(Snapshots, APageThatOnlyResemblesOneOnDiskIsKept) {
  std::string pages = noise(1, kChunkBytes);
  patch(work / "disk", 0, pages);
  pages[kPieceBytes - 1] ^= 1;
  patch(work / "memory", kPieceBytes, pages);
  must(put("alike"));
  expect_all_restore();
}

TEST_F(Snapshots, DamageToABorrowedPageIsFoundAndPassesToNoLaterSnapshot) {
  const std::string file = noise(1, 4 * kChunkBytes);
  patch(work / "disk", 0, file);
  patch(work / "memory", kPieceBytes, file);
  must(put("cached"));
  fs::remove(work / "disk");
  must(put("borrower", "cached"));
  remove("cached");
  objects.objects[data_pack(0)].back() ^= 1;
  EXPECT_THAT(get("borrower"), FailsWith(Code::corrupt, data_pack(0)));
  EXPECT_THAT(must(store->verify()).damage.at(0).snapshots, ElementsAre("borrower"));
  must(put("again", "borrower"));
  EXPECT_EQ(restored(*store, "again"), saved["again"]);
}

TEST_F(Snapshots, SpanSeveralPacksAndAreReadInLargeRanges) {
  patch(work / "memory", 0, noise(1, 9 * kMiB));
  must(put("large"));
  EXPECT_EQ(must(objects.list("packs")).size(), 3);
  restart();
  objects.calls = 0;
  expect_all_restore();
  EXPECT_LT(objects.calls, 16);

  objects.read_bytes = 0;
  EXPECT_EQ(must(store->collect()).removed_packs, 0);
  EXPECT_LT(objects.read_bytes, 64 * kKiB);
}

TEST_F(Snapshots, SeveralThreadsStoreEachContentOnceAndFetchItExactly) {
  objects.width = 8;
  const std::string repeated = noise(9, kMiB);
  for (uint64_t part = 0; part < 4; ++part) {
    patch(work / "memory", part * 16 * kMiB, noise(part, 5 * kMiB));
    patch(work / "memory", ((part * 16) + 8) * kMiB, repeated);
  }
  EXPECT_EQ(must(put("first")).added_bytes / kMiB, 21);
  for (uint64_t part = 0; part < 4; ++part)
    patch(work / "memory", part * 16 * kMiB, concat("changed ", part));
  EXPECT_LT(must(put("second", "first")).added_bytes, 128 * kKiB);
  restart();
  expect_all_restore();
}

TEST_F(Snapshots, PointIntoTheTemplateWithoutCopyingIt) {
  patch(work / "memory", 0, noise(1, kMiB));
  must(put("template", "", "shared"));
  patch(work / "memory", 70000, "x");
  EXPECT_LT(must(put("child", "template")).added_bytes, kChunkBytes + (2 * kKiB));
  EXPECT_LT(must(put("unchanged", "child")).added_bytes, 256);
  EXPECT_GT(must(put("stranger", "", "another")).added_bytes, kMiB);
  EXPECT_LT(must(put("sibling", "gone", "another")).added_bytes, 256);

  remove("template");
  remove("child");
  must(store->collect());
  restart();
  expect_all_restore();
}

TEST_F(Snapshots, ALongChainRestoresWithAsFewRequestsAsAShortOne) {
  patch(work / "memory", 0, noise(0, 640 * kKiB));
  must(put("0"));
  const auto requests = [&](const std::string& id) {
    must(store->collect());
    restart();
    objects.calls = 0;
    EXPECT_EQ(restored(*store, id), saved[id]);
    return objects.calls;
  };
  const uint64_t at_first = requests("0");
  for (int i = 1; i < 40; ++i) {
    patch(work / "memory", i * kChunkBytes, "changed");
    must(put(concat(i), concat(i - 1)));
  }
  EXPECT_LE(requests("39"), at_first + 1);
}

TEST_F(Snapshots, LeaveNoPlaintext) {
  const std::string marker = noise(7, 32);
  patch(work / "private-name", 0, noise(1, 5000) + marker + noise(2, 5000));
  must(store->put({.id = "one", .domain = "tenant", .folder = work, .metadata = marker}));
  ASSERT_EQ(objects.objects.size(), 3);
  for (const auto& [name, bytes] : objects.objects) {
    EXPECT_FALSE(bytes.contains(marker) || bytes.contains("private-name")) << name;
  }
}

TEST_F(Snapshots, CollectRepacksWithoutTheTenantsKey) {
  patch(work / "disk", 0, noise(1, 400 * kKiB));
  must(put("large"));
  fs::resize_file(work / "disk", 2 * kChunkBytes);
  must(put("small", "large"));
  remove("large");

  keys.revoked = "tenant";
  const uint64_t before = objects.stored_bytes();
  const CollectReport report = must(store->collect());
  EXPECT_EQ(report.freed_bytes, before - objects.stored_bytes());
  EXPECT_LT(objects.stored_bytes(), 3 * kChunkBytes);
  EXPECT_EQ(must(store->collect()).written_packs, 0);
  EXPECT_THAT(get("small"), FailsWith(Code::forbidden, "revoked"));
  EXPECT_EQ(must(store->verify()).damage.at(0).object, "keys/tenant/1");

  keys.revoked = "";
  expect_all_restore();
}

TEST_F(Snapshots, VerifyNamesTheOneObjectThatHoldsADomainsKeys) {
  patch(work / "disk", 0, "data");
  must(put("one"));
  keys.current_id = "2";
  must(put("two"));
  keys.revoked = "tenant";
  const VerifyReport report = must(store->verify());
  ASSERT_EQ(report.damage.size(), 1);
  EXPECT_EQ(report.damage[0].object, "keys/tenant/1");
  EXPECT_THAT(report.damage[0].snapshots, ElementsAre("one", "two"));
}

TEST_F(Snapshots, AnAlteredChunkIsNamedAndStoredAfresh) {
  put_three();
  EXPECT_THAT(must(store->verify()).damage, IsEmpty());
  const std::string pack = data_pack(0);
  objects.objects[pack][50000] ^= 1;

  EXPECT_THAT(get("second"), FailsWith(Code::corrupt, pack));
  EXPECT_THAT(must(list_folder(temp.path() / "out")), IsEmpty());
  const VerifyReport report = must(store->verify());
  EXPECT_EQ(report.snapshots, 3);
  ASSERT_EQ(report.damage.size(), 1);
  EXPECT_EQ(report.damage[0].object, pack);
  EXPECT_THAT(report.damage[0].snapshots, ElementsAre("first", "second"));

  patch(work / "disk", 0, noise(1, 100 * kKiB));
  must(put("again", "second"));
  restart();
  expect_all_restore();
}

TEST_F(Snapshots, AMissingPackIsNamed) {
  put_three();
  const std::string pack = data_pack(0);
  objects.objects.erase(pack);
  EXPECT_THAT(get("first"), FailsWith(Code::corrupt, pack));
  EXPECT_EQ(must(store->verify()).damage.at(0).object, pack);

  restart();
  EXPECT_THAT(get("first"), FailsWith(Code::corrupt, "is missing"));
  EXPECT_THAT(must(store->verify()).damage.at(0).snapshots, ElementsAre("first", "second"));
  EXPECT_EQ(restored(*store, "apart"), saved["apart"]);
}

TEST_F(Snapshots, VerifyFindsAChangeToAnyByte) {
  patch(work / "devices", 0, "state");
  must(put("one"));
  for (auto& [name, bytes] : objects.objects) {
    for (size_t at = 0; at < bytes.size(); at += 3) {
      bytes[at] ^= 2;
      if (at % 2 == 0) restart();
      const VerifyReport report = must(store->verify());
      ASSERT_FALSE(report.damage.empty()) << name << " at " << at;
      EXPECT_EQ(report.damage.back().object, name);
      EXPECT_THAT(report.damage.back().snapshots, ElementsAre("one"));
      bytes[at] ^= 2;
      restart();
      ASSERT_THAT(must(store->verify()).damage, IsEmpty());
    }
  }
}

TEST_F(Snapshots, CollectDeletesNothingBesideAnUnreadableManifest) {
  put_three();
  remove("apart");
  const auto sound = objects.objects;
  for (const std::string& victim : {tree_pack(1), std::string("snapshots/second")}) {
    objects.objects = sound;
    objects.objects[victim].back() ^= 1;
    const auto before = objects.objects;
    EXPECT_THAT(store->collect(), FailsWith(Code::corrupt, victim));
    EXPECT_TRUE(objects.objects == before);
  }
  remove("second");
  EXPECT_GT(must(store->collect()).freed_bytes, 40 * kKiB);
  expect_all_restore();
}

TEST_F(Snapshots, ANewerFormatIsRefused) {
  put_three();
  objects.objects["snapshots/apart"][4] = 3;
  objects.objects[data_pack(0)][4] = 2;
  restart();
  EXPECT_THAT(get("apart"), FailsWith(Code::failed_precondition, "format version 3"));
  EXPECT_THAT(get("first"), FailsWith(Code::failed_precondition, "format version 2"));
  EXPECT_THAT(store->collect(), FailsWith(Code::failed_precondition, "upgrade"));
}

TEST_F(Snapshots, ARootCannotPassForAnother) {
  put_three();
  objects.objects["snapshots/first"] = objects.objects["snapshots/apart"];
  EXPECT_THAT(get("first"), FailsWith(Code::corrupt, "snapshots/first"));
}

TEST_F(Snapshots, BadRequestsAreRefused) {
  patch(work / "disk", 0, "data");
  EXPECT_THAT(put("../up"), FailsWith(Code::invalid, "snapshot id"));
  EXPECT_THAT(put("one", "", "a/b"), FailsWith(Code::invalid, "key domain"));
  EXPECT_THAT(put("one", "", "_structure"), FailsWith(Code::invalid, "reserved"));
  EXPECT_THAT(get("one"), FailsWith(Code::not_found, "no snapshot one"));
  must(put("one"));
  EXPECT_THAT(store->get("one", work), FailsWith(Code::already_exists, "disk"));
  EXPECT_EQ(fingerprint(work), saved["one"]);
  must(make_folder(work / "folder"));
  EXPECT_THAT(store->put({.id = "two", .domain = "tenant", .folder = work}),
              FailsWith(Code::invalid, "not a regular file"));
}

TEST_F(Snapshots, APutCanBeCancelled) {
  patch(work / "disk", 0, noise(1, 100 * kKiB));
  std::stop_source stopper;
  objects.at_step = [&] {
    stopper.request_stop();
    return Status();
  };
  EXPECT_THAT(store->put({.id = "one", .domain = "tenant", .folder = work, .stop = stopper.get_token()}),
              FailsWith(Code::conflict, "cancelled"));
  EXPECT_TRUE(objects.objects.empty());
  EXPECT_THAT(restored(*store, "one"), HasSubstr("no snapshot"));
}

}  // namespace
}  // namespace space::storage
