#include "storage/bulk_io.h"

#include "storage/testing.h"

namespace space::storage {
namespace {

using namespace space::testing;

TEST(BulkIo, TakesAnyOffsetAndLength) {
  const TempFolder folder;
  for (const size_t size : {size_t{0}, size_t{5}, kLeastDirectBytes, (5 * kMiB) + 77}) {
    const fs::path path = folder.path() / concat(size);
    const std::string bytes = noise(size, size);
    must(write_bulk(must(open_file(path, O_WRONLY | O_CREAT)).get(), bytes));
    ASSERT_TRUE(must(read_file(path)) == bytes) << size;
    for (const size_t offset : {size_t{0}, size_t{3}, size / 2, size, size + 9}) {
      for (const size_t length : {size_t{0}, size_t{1}, kLeastDirectBytes + 1, 6 * kMiB}) {
        EXPECT_TRUE(must(read_bulk(must(open_file(path, O_RDONLY)).get(), offset, length)) ==
                    bytes.substr(std::min(offset, size), length))
            << size << ' ' << offset << ' ' << length;
      }
    }
  }
}

}  // namespace
}  // namespace space::storage
