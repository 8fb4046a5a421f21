#pragma once

#include <functional>

#include "base/stream.h"

namespace space::cluster {

// A link that is waited on for only as long as `check` succeeds.
class WatchedLink final : public Stream {
 public:
  WatchedLink(Stream& link, std::function<Status()> check) : link_(link), check_(std::move(check)) {}

  Result<size_t> read(std::span<char> buffer, Deadline deadline) override {
    while (true) {
      Result<size_t> size = link_.read(buffer, std::min(deadline, after(kCheckPeriod)));
      if (size || size.error().code != Code::timed_out || Steady::now() >= deadline) return size;
      TRY(check_());
    }
  }
  Status write(std::string_view bytes, Deadline deadline) override { return link_.write(bytes, deadline); }
  void close_write() override { link_.close_write(); }
  void abort() override { link_.abort(); }
  bool peer_closed() const override { return link_.peer_closed(); }

 private:
  static constexpr Duration kCheckPeriod = 500ms;

  Stream& link_;
  std::function<Status()> check_;
};

}  // namespace space::cluster
