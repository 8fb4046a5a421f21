#include <gmock/gmock.h>

#include "templates/image/layer.h"

int main(int argc, char** argv) {
  // Converting an image runs this program anew.
  if (argv[0] == space::templates::kUnpackerProgramName)
    space::templates::unpacker_main(std::vector<std::string>(argv + 1, argv + argc));
  ::testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
