#include "guest/identity.h"

#include <linux/random.h>
#include <sys/ioctl.h>

#include <array>

#include "base/limits.h"
#include "base/undo.h"
#include "guest/console.h"
#include "guest/kernel.h"
#include "guest/settings.h"

namespace space::guest {
namespace {

constexpr std::string_view kFacts = "/run/spaceport/";
constexpr std::string_view kHostsMark = " # this sandbox";
// So that the host hears the cause before it gives up.
constexpr Duration kAdoptionTime = limits::kAgentCallTime - 5s;

Status reseed(std::string_view entropy_hex) {
  // As struct rand_pool_info.
  struct {
    int bits = 0;
    int size = 0;
    std::array<char, 512> bytes{};
  } pool;
  pool.size = static_cast<int>(entropy_hex.copy(pool.bytes.data(), pool.bytes.size()));
  pool.bits = pool.size * 4;
  const Fd random = TRY(open_file("/dev/urandom", O_RDONLY | O_NONBLOCK));
  TRY(check(::ioctl(random.get(), RNDADDENTROPY, &pool), "add entropy"));
  return check(::ioctl(random.get(), RNDRESEEDCRNG), "reseed the random generator");
}

}  // namespace

Status Identity::adopt(const protocol::Greet& greet, const std::function<void()>& answer) {
  const std::scoped_lock lock(mutex_);
  TRY(set_clock(greet.time));
  if (!is_on_gvisor) TRY(reseed(greet.entropy_hex));
  const bool is_renamed = !greet.hostname.empty() && greet.hostname != hostname_;
  if (is_renamed)
    TRY(check(::sethostname(greet.hostname.data(), greet.hostname.size()), "set the host name"));
  Defaults defaults{.cwd = greet.default_cwd, .env = greet.env};
  if (!greet.default_user.empty()) defaults.user = greet.default_user;
  defaults_ = std::make_shared<Defaults>(defaults);
  note_adopting(true);
  const Undo let_requests_in([&] { note_adopting(false); });
  answer();

  if (is_renamed) {
    hostname_ = greet.hostname;
    report(overwrite("/etc/hostname", hostname_ + '\n'));
    report(overwrite("/etc/hosts", hosts_naming(read_setting("/etc/hosts"), hostname_)));
  }
  report(overwrite(concat(kFacts, "sandbox_id"), greet.sandbox_id + '\n'));
  trust_.adopt(greet.trusted_cas_pem);
  trust_.set_preloaded(greet.opens_tls);
  set_defaults_locked(std::move(defaults));
  // Last, so that whoever sees it change finds the rest in place.
  report(overwrite(concat(kFacts, "clone_count"), concat(++clone_count_, '\n')));
  return {};
}

void Identity::note_adopting(bool is_adopting) {
  const std::scoped_lock lock(adopting_mutex_);
  is_adopting_ = is_adopting;
  adopted_.notify_all();
}

Status Identity::await_adoption() const {
  std::unique_lock lock(adopting_mutex_);
  if (adopted_.wait_for(lock, kAdoptionTime, [&] { return !is_adopting_; })) return {};
  return fail(Code::conflict, "the guest cannot write its name and variables; is its disk frozen?");
}

void Identity::set_environment(const protocol::SetEnvironment& request) {
  const std::scoped_lock lock(mutex_);
  trust_.set_preloaded(request.opens_tls);
  set_defaults_locked({.user = defaults_->user, .cwd = defaults_->cwd, .env = request.env});
}

void Identity::set_defaults_locked(Defaults defaults) {
  defaults.env.merge(trust_.variables());
  std::string variables;
  for (const auto& [name, value] : defaults.env) variables += concat(name, '=', value, '\0');
  report(overwrite(concat(kFacts, "env"), variables));
  defaults_ = std::make_shared<Defaults>(std::move(defaults));
}

std::shared_ptr<const Defaults> Identity::defaults() const {
  const std::scoped_lock lock(mutex_);
  return defaults_;
}

Status set_clock(Timestamp time) {
  if (is_on_gvisor) return {};
  const int64_t milliseconds = time.time_since_epoch().count();
  const timespec clock{.tv_sec = milliseconds / 1000, .tv_nsec = milliseconds % 1000 * 1000000};
  return check(::clock_settime(CLOCK_REALTIME, &clock), "set the clock");
}

std::string hosts_naming(std::string_view hosts, std::string_view hostname) {
  if (hosts.ends_with('\n')) hosts.remove_suffix(1);
  if (hosts.empty()) hosts = "127.0.0.1 localhost\n::1 localhost";
  std::string named;
  for (const std::string_view line : split(hosts, '\n')) {
    if (!line.contains(kHostsMark)) named += concat(line, '\n');
  }
  return concat(named, "127.0.1.1 ", hostname, kHostsMark, '\n');
}

}  // namespace space::guest
