// Masks secrets that a server sends back, in the spellings that servers commonly give them. A mask is as long
// as what it hides, so the lengths in HTTP, gRPC and WebSocket framing stay true.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace space::gateway {

class Scrubber {
 public:
  void add(std::string_view secret);
  bool empty() const { return spellings_.empty(); }

  // For a whole value, such as a header's.
  std::string scrub(std::string_view text) const;

  // For a stream, which may be cut anywhere. Only an end that looks like the start of a secret is held back.
  // The result may point into `bytes`, and is valid until the next call.
  std::string_view feed(std::string_view bytes);
  // What was held back.
  std::string finish();

 private:
  void mask(std::string& text) const;
  size_t longest_partial_match(std::string_view text) const;

  std::vector<std::string> spellings_;
  std::string window_;
  std::string carried_;      // The end of the stream so far, if it could begin a secret.
  size_t carried_sent_ = 0;  // How much of that has been passed on.
};

}  // namespace space::gateway
