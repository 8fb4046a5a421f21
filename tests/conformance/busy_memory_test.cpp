// Captures of a guest that has written most of its memory, and goes on writing.
#include "harness.h"

namespace space::conformance {
namespace {

// Each page holds the byte that `marks` has for it, so a page of another instant shows. A mark of 0 makes a
// page of zeros.
constexpr const char* kPageWriter = R"(cd /dev/shm; python3 -c '
import os
count = 28000
fills = [bytes([mark]) * 4096 for mark in range(7)]
pages, marks = bytearray(fills[1]) * count, [1] * count
open("going", "w")
at = torn = 0
while not os.path.exists("stop"):
    for _ in range(50):
        at = (at + 7919) % 3001
        page = at * 9
        torn += not pages.startswith(fills[marks[page]], page * 4096)
        marks[page] = (marks[page] + 1) % 7
        pages[page * 4096 : (page + 1) * 4096] = fills[marks[page]]
print(torn + sum(not pages.startswith(fills[marks[page]], page * 4096) for page in range(count)))
' > torn 2>&1; touch going stopped)";

TEST_F(Conformance, CapturesOfBusyMemoryAreOfOneInstant) {
  as_server([](Server& server) {
    const Guest guest = server.restore(server.template_files());
    guest.start(kPageWriter);
    guest.run("until test -e /dev/shm/going; do sleep 0.2; done");
    const std::string finish = "cd /dev/shm; touch stop; until test -e stopped; do sleep 0.2; done; cat torn";
    ::testing::internal::CaptureStderr();
    const std::vector snapshots{server.capture(guest), server.capture(guest)};
    EXPECT_EQ(::testing::internal::GetCapturedStderr(), "") << "a capture fell back to a long freeze";
    EXPECT_EQ(guest.run(finish), "0\n");
    for (const runtime::SnapshotFiles& snapshot : snapshots)
      EXPECT_EQ(server.restore(snapshot).run(finish), "0\n");
  });
}

}  // namespace
}  // namespace space::conformance
