#include "shim/shim.h"

#include <linux/capability.h>
#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <thread>

#include "protocol/multiplexer.h"
#include "shim/runsc.h"
#include "shim/watch.h"

namespace space::shim {
namespace {

constexpr Duration kBiddingTime = 10s;
// A crash loses this much at most, unless saves would then take more than their share of the guest's time.
constexpr Duration kSavePeriod = 5s;
constexpr Duration kLongestSavePeriod = 60s;
constexpr int kSaveShare = 50;
constexpr Duration kQuickSaveTime = 50ms;

struct Asked {
  Fd caller;
  Bidding bidding;
  Descriptors files;
};

// Passes over callers that say nothing that it knows.
Result<Asked> next_bidding() {
  while (true) {
    TRY(wait_for(kControlDescriptor, POLLIN, kNever));
    Fd caller(::accept4(kControlDescriptor, nullptr, nullptr, SOCK_CLOEXEC));
    Result<Packet> packet =
        caller ? receive_packet(caller.get(), after(kBiddingTime)) : fail(Code::unavailable);
    const Result<Bidding> bidding = packet ? decode_json<Bidding>(packet->text) : Failure(packet.error());
    if (bidding) return Asked{std::move(caller), *bidding, std::move(packet->descriptors)};
    std::ignore = send_reply(caller.get(), Failure(bidding.error()));
  }
}

Status carry_out(Guest& guest, const Asked& asked) {
  switch (asked.bidding.deed) {
    case Deed::pause:
    case Deed::resume:
      return guest.set_paused(asked.bidding.deed == Deed::pause);
    case Deed::check_running:
      return guest.is_paused() ? fail(Code::conflict, "it is paused") : Status();
    case Deed::keep_writes:
      return guest.time_to_save() < kQuickSaveTime ? guest.save() : Status();
    case Deed::check_unwritten:
      TRY(guest.save());
      return guest.saved_as_captured() ? Status() : fail(Code::conflict, "it has written");
    case Deed::write_back:
      return guest.write_back();
    case Deed::save_files:
      return guest.pause_and_save();
    case Deed::export_files:
      return guest.export_files(asked.files.at(0).get());
    default:
      return fail(Code::conflict, "the guest has been started");
  }
}

Status answer_server(Guest& guest) {
  while (true) {
    const Asked asked = TRY(next_bidding());
    const auto answer = [&]() -> Result<Descriptors> {
      if (asked.bidding.deed == Deed::capture) return guest.capture();
      TRY(carry_out(guest, asked));
      return Descriptors();
    };
    std::ignore = send_reply(asked.caller.get(), answer());
  }
}

[[noreturn]] void keep_saving(Guest& guest) {
  while (true) {
    std::this_thread::sleep_for(
        std::clamp(guest.time_to_save() * kSaveShare, kSavePeriod, kLongestSavePeriod));
    if (!guest.may_have_written()) continue;
    const Status saved = guest.save();
    if (!saved) say(concat("the guest's files were not saved: ", saved.error().message));
  }
}

// Only runsc needed them. Call it before any thread starts, and before anything of the guest's is read.
Status drop_capabilities() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  return check(::syscall(SYS_capset, &header, none.data()), "clear capabilities");
}

Result<std::pair<Fd, Fd>> make_link() {
  auto ends = TRY(packet_socket_pair());
  for (const Fd* end : {&ends.first, &ends.second}) {
    const int bytes = 4 * protocol::kStreamWindowBytes;
    TRY(check(::setsockopt(end->get(), SOL_SOCKET, SO_SNDBUF, &bytes, sizeof bytes), "size the link"));
  }
  return ends;
}

}  // namespace

Status run_shim() {
  ::umask(0022);
  const Fd signals = TRY(catch_keepers_signals());
  auto [link, guests_link] = TRY(make_link());
  const auto [reports, reported] = TRY(make_pipe());
  TRY(check(::fcntl(reports.get(), F_SETFL, O_NONBLOCK), "fcntl"));

  Asked asked = TRY(next_bidding());
  for (; asked.bidding.deed != Deed::boot && asked.bidding.deed != Deed::restore; asked = TRY(next_bidding()))
    std::ignore = send_reply(asked.caller.get(), fail(Code::conflict, "it has no guest yet"));
  if (asked.files.size() < 2) return fail(Code::invalid, "a guest needs its two images");

  const Shape shape = asked.bidding.shape;
  Result<Sentry> sentry = [&]() -> Result<Sentry> {
    return Sentry::open(TRY(start_guest({shape, std::move(asked.files), guests_link.get(), reported.get()})));
  }();
  guests_link.reset();
  // The server learns why from the console, where runsc has written too.
  if (!sentry) end_with(1, sentry.error().message);
  Guest guest(std::move(*sentry));
  TRY(drop_capabilities());
  uint64_t first_stream = 0;
  TRY(check(::getrandom(&first_stream, sizeof first_stream, 0), "get a random number"));
  // A guest that breaks its link only cuts itself off. Callers are then refused, and do not wait.
  std::thread([ours = link.get(), first_stream] {
    std::ignore = protocol::Multiplexer::run_host(ours, kAgentDescriptor, first_stream);
    ::close(kAgentDescriptor);
  }).detach();
  std::ignore = send_reply(asked.caller.get(), Descriptors());
  asked.caller.reset();

  std::thread([&] { end_with(1, answer_server(guest).error().message); }).detach();
  std::thread([&] { keep_saving(guest); }).detach();
  watch_until_ended(guest, {.memory_bytes = shape.memory_bytes,
                            .link = link.get(),
                            .reports = reports.get(),
                            .signals = signals.get()});
}

}  // namespace space::shim
