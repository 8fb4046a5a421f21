#include <cstdlib>

#include "gateway/jailed/dns.h"

using namespace space::gateway;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view query(reinterpret_cast<const char*>(data), size);
  const auto reply = answer_dns(query, [](const HostName& name) { return synthetic_address(name); });
  if (reply && reply->substr(0, 2) != query.substr(0, 2)) std::abort();
  return 0;
}
