// The first bytes of a connection, and the names, addresses and paths that a guest can spell.
#include <cstdlib>

#include "gateway/jailed/disguise.h"
#include "gateway/jailed/method_field.h"
#include "gateway/jailed/sniffer.h"

using namespace space::gateway;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  Sniffer sniffer;
  const size_t piece = 1 + (size % 61);
  for (size_t at = 0; at < size && !sniffer.feed(bytes.substr(at, piece));) at += piece;

  // Where the stream is cut makes no difference.
  Disguise in_pieces;
  bool found = false;
  for (size_t at = 0; at < size && !found; at += piece)
    found = in_pieces.feed(bytes.substr(at, piece)) != Protocol::other;
  if (found != (Disguise().feed(bytes) != Protocol::other)) std::abort();
  MethodField({{"Content-Type", "urlencoded multipart json"}}).feed(bytes);
  methods_in_query(bytes);

  // What was read once must read the same again.
  if (const auto host = parse_authority(bytes); host && parse_host(to_string(*host)).value() != *host)
    std::abort();

  // Whatever a prefix grants, the same prefix forbids.
  const RequestPath path(bytes);
  if (path.is_surely_below("/a/b") && !path.may_be_below("/a/b")) std::abort();
  return 0;
}
