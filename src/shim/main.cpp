#include <malloc.h>

#include "shim/runsc.h"
#include "shim/shim.h"
#include "shim/watch.h"

int main(int argc, char** argv) {
  using namespace space::shim;
  ::mallopt(M_ARENA_MAX, 1);
  end_with(1,
           (argv[0] == kSentryProgramName ? exec_sentry({argv, argv + argc}) : run_shim()).error().message);
}
