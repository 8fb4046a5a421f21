// A Node addon that reseeds OpenSSL's random generator each time it is loaded. Node has no call for that, and
// without it every copy of a sandbox would make the same keys and UUIDs.
#include <stdlib.h>
#include <sys/random.h>

void RAND_seed(const void* bytes, int count);

void* napi_register_module_v1(void* environment, void* exports) {
  (void)environment;
  unsigned char seed[48];
  if (getrandom(seed, sizeof seed, 0) != sizeof seed) abort();
  RAND_seed(seed, sizeof seed);
  return exports;
}
