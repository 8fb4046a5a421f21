// Finds TLS hellos in the midst of another protocol, as after STARTTLS. Only the server knows where one may
// begin, and a hello that it ignores can be a decoy, so every place in the stream is tried.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "gateway/policy/rules.h"

namespace space::gateway {

class LateHellos {
 public:
  // Is asked about each name that a hello claims. No name stands for one that is hidden or cannot be read.
  using Judge = std::function<Status(const std::optional<Host>&)>;

  explicit LateHellos(Judge judge) : judge_(std::move(judge)) {}

  // Takes the stream in pieces that may be cut anywhere, and fails on the piece that completes a refused
  // name. So nothing has to be held back, and bytes that only begin like a hello delay nobody.
  Status feed(std::string_view bytes);

 private:
  // Follows what may be a hello. Unlike Sniffer, it must forgive all that some server does, since what it
  // cannot read is passed on.
  class Candidate {
   public:
    // Takes at least one byte off the front.
    Status step(std::string_view& bytes, const Judge& judge);
    bool is_over() const { return field_ == Field::none; }

   private:
    enum class Field : uint8_t {
      type,
      length,
      version,
      session,
      ciphers,
      methods,
      extensions,
      extension,
      name,
      none
    };

    void on_record_head();
    Status on_field(std::string_view value, const Judge& judge);
    void expect(Field field, size_t gap, size_t size);

    std::string record_head_;
    size_t record_left_ = 0;
    bool in_handshake_ = false;
    Field field_ = Field::type;
    size_t gap_ = 0;  // Before the field.
    size_t size_ = 1;
    std::string value_;
    size_t message_left_ = 3;  // After the field.
    bool has_usual_version_ = false;
  };

  Judge judge_;
  std::vector<Candidate> candidates_;
};

}  // namespace space::gateway
