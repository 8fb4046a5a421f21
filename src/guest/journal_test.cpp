#include "guest/journal.h"

#include <random>

#include "base/testing.h"

namespace space::guest {
namespace {

constexpr Deadline kStart{};

void append_records(Journal& journal, size_t bytes, Deadline time) {
  const std::string record(limits::kJournalRecordBytes, 'x');
  for (size_t done = 0; done < bytes; done += record.size()) journal.append(Output::standard, record, time);
}

Journal::Record first_after(Journal& journal, uint64_t seq) {
  return journal.first_after(seq).value_or(Journal::Record{.bytes = std::make_shared<std::string>()});
}

TEST(Journal, JoinsWritesUntilSomeoneHasSeenThem) {
  Journal journal;
  journal.append(Output::standard, "a", kStart);
  journal.append(Output::standard, "b", kStart);
  EXPECT_EQ(journal.last_seq(), 1);
  journal.append(Output::standard, "c", kStart);
  journal.append(Output::error, "d", kStart);
  EXPECT_EQ(*first_after(journal, 0).bytes, "ab");
  EXPECT_EQ(*first_after(journal, 1).bytes, "c");
  EXPECT_EQ(first_after(journal, 2).output, Output::error);
  EXPECT_FALSE(journal.first_after(3));
}

TEST(Journal, KeepsAWholeRecordInItsPlace) {
  const std::string whole(limits::kJournalRecordBytes, 'x');
  Journal journal;
  journal.append(Output::standard, "a", kStart);
  journal.append_whole(Output::standard, whole, kStart);
  journal.append(Output::standard, "b", kStart);
  EXPECT_EQ(*first_after(journal, 0).bytes, "a");
  EXPECT_EQ(*first_after(journal, 1).bytes, whole);
  EXPECT_EQ(*first_after(journal, 2).bytes, "b");
  EXPECT_GT(journal.size(), whole.size());
}

TEST(Journal, DropsTheOldestWhenNobodyReads) {
  Journal journal;
  append_records(journal, 2 * limits::kJournalBytes, kStart);
  EXPECT_LE(journal.size(), limits::kJournalBytes);
  EXPECT_GT(first_after(journal, 0).seq, 1);
  EXPECT_EQ(journal.lag(kStart), 0);
}

TEST(Journal, TheFastestReaderSetsThePace) {
  Journal journal;
  journal.add_reader(0);
  const auto fast = journal.add_reader(0);
  append_records(journal, kMiB, kStart);
  EXPECT_GE(journal.lag(kStart), kMiB);
  EXPECT_FALSE(journal.can_drop(kStart));
  *fast = journal.last_seq();
  EXPECT_EQ(journal.lag(kStart), 0);
  EXPECT_TRUE(journal.can_drop(kStart));
}

TEST(Journal, KeepsTheLastReadersPlaceForAWhile) {
  Journal journal;
  journal.remove_reader(journal.add_reader(0), kStart);
  append_records(journal, kMiB, kStart);
  const Deadline over = kStart + limits::kReaderGraceTime;
  EXPECT_GE(journal.lag(over - 1ms), kMiB);
  EXPECT_FALSE(journal.can_drop(over - 1ms));
  EXPECT_EQ(journal.lag(over), 0);
  EXPECT_TRUE(journal.can_drop(over));
}

TEST(Journal, AnyMixOfWritesAndReadsGivesTheSameBytes) {
  std::seed_seq seed{1};
  std::mt19937 random(seed);
  Journal journal;
  std::string written;
  std::string read;
  uint64_t seq = 0;
  const auto read_one = [&] {
    const auto record = journal.first_after(seq);
    if (!record) return false;
    EXPECT_EQ(record->seq, ++seq);
    EXPECT_LE(record->bytes->size(), limits::kJournalRecordBytes);
    read += *record->bytes;
    return true;
  };
  for (int step = 0; step < 2000; ++step) {
    const std::string bytes(1 + random() % (step % 20 == 0 ? 65536 : 10), static_cast<char>(step));
    journal.append(random() % 8 == 0 ? Output::error : Output::standard, bytes, kStart);
    written += bytes;
    if (random() % 2 == 0) read_one();
  }
  while (read_one()) {
  }
  EXPECT_TRUE(read == written);
}

}  // namespace
}  // namespace space::guest
