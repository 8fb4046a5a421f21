#include "runtime/qemu/migration_stream.h"

#include "base/socket.h"
#include "base/testing.h"
#include "runtime/memory_image.h"

namespace space::runtime::qemu {
namespace {

using Pages = std::vector<std::pair<uint64_t, std::string>>;

constexpr uint64_t kTestMemoryBytes = 4 * kPageBytes;

std::string big_endian(uint64_t value, int bytes) {
  std::string text;
  while (bytes-- > 0) text += static_cast<char>(value >> (8 * bytes));
  return text;
}

std::string named(std::string_view name) {
  return concat(big_endian(name.size(), 1), name);
}

std::string migration_of(const std::string& pages) {
  const std::string end = big_endian(0x10, 8) + '\x7e' + big_endian(2, 4);
  return concat("QEVM", big_endian(3, 4), '\1', big_endian(2, 4), named("ram"), big_endian(4, 8),
                big_endian((kTestMemoryBytes + kPageBytes) | 0x04, 8), named("memory"),
                big_endian(kTestMemoryBytes, 8), named("bios"), big_endian(kPageBytes, 8), end, '\3',
                big_endian(2, 4), pages, end, "devices");
}

Result<Pages> pages_in(const std::string& bytes) {
  auto [ours, theirs] = TRY(Socket::pair());
  TRY(theirs.write(bytes, after(10s)));
  theirs.close_write();
  Pages pages;
  TRY(read_migration(ours, kTestMemoryBytes, after(60s),
                     [&](uint64_t offset, std::string_view page) -> Status {
                       pages.emplace_back(offset, page);
                       return {};
                     }));
  return pages;
}

TEST(MigrationStream, GivesOnlyTheGuestsPages) {
  const std::string page(kPageBytes, 'x');
  const std::string stream =
      migration_of(concat(big_endian(kPageBytes | 0x08, 8), named("memory"), page, big_endian(0x22, 8),
                          big_endian(0, 1), big_endian(0x08, 8), named("bios"), page));
  EXPECT_EQ(testing::must(pages_in(stream)), (Pages{{kPageBytes, page}, {0, ""}}));
}

TEST(MigrationStream, RefusesWhatItCannotPlace) {
  const std::string beyond =
      concat(big_endian(kTestMemoryBytes | 0x02, 8), named("memory"), big_endian(0, 1));
  EXPECT_FALSE(pages_in(migration_of(beyond)));
  EXPECT_FALSE(pages_in(migration_of(big_endian(0x40, 8))));
  EXPECT_FALSE(pages_in(migration_of("").substr(0, 70)));
}

}  // namespace
}  // namespace space::runtime::qemu
