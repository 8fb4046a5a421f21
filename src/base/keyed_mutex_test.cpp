#include "base/keyed_mutex.h"

#include <gtest/gtest.h>

#include "base/tasks.h"

namespace space {
namespace {

TEST(KeyedMutexTest, AKeyIsOneThreadsAndHoldsUpNoOtherKey) {
  KeyedMutex mutex;
  const KeyedMutex::Lock all_along(mutex, "other");
  int count = 0;
  in_parallel(200, 8, [&](size_t) {
    const KeyedMutex::Lock lock(mutex, "count");
    const int before = count;
    std::this_thread::yield();
    count = before + 1;
  });
  EXPECT_EQ(count, 200);
}

}  // namespace
}  // namespace space
