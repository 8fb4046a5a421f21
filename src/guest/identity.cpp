#include "guest/identity.h"

#include <linux/random.h>
#include <sys/ioctl.h>

#include <array>

#include "guest/console.h"

namespace space::guest {
namespace {

constexpr std::string_view kFacts = "/run/spaceport/";
constexpr const char* kSystemBundle = "/etc/ssl/certs/ca-certificates.crt";
// update-ca-certificates rebuilds the bundle from this folder.
constexpr const char* kLocalCas = "/usr/local/share/ca-certificates/spaceport.crt";
constexpr std::string_view kHostsMark = " # this sandbox";

// Root may have put a FIFO in a file's place.
Result<Fd> open_setting(const fs::path& path, int flags) {
  Result<Fd> file = open_file(path, flags | O_CREAT | O_NONBLOCK, 0644);
  if (file || file.error().code != Code::not_found) return file;
  TRY(make_folder(path.parent_path(), 0755));
  return open_file(path, flags | O_CREAT | O_NONBLOCK, 0644);
}

std::string read_setting(const fs::path& path) {
  const Result<Fd> file = open_file(path, O_RDONLY | O_NONBLOCK);
  return file ? read_all(file->get(), size_t{16} << 20).value_or("") : "";
}

// Over the blocks that the file already has, which a full disk allows.
Status overwrite(const fs::path& path, std::string_view bytes) {
  const Fd file = TRY(open_setting(path, O_WRONLY));
  TRY(context(write_all(file.get(), bytes), path));
  // Truncating is most of the work, even to the same size.
  if (::lseek(file.get(), 0, SEEK_END) == std::ssize(bytes)) return {};
  return check(::ftruncate(file.get(), static_cast<off_t>(bytes.size())), "truncate ", path);
}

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

Status set_hostname(const std::string& name) {
  TRY(check(::sethostname(name.data(), name.size()), "set the host name"));
  report(overwrite("/etc/hostname", name + '\n'));
  report(overwrite("/etc/hosts", hosts_naming(read_setting("/etc/hosts"), name)));
  return {};
}

Status add_to_system_bundle(const std::string& pem) {
  const std::string earlier = read_setting(kLocalCas);
  if (earlier == pem) return {};
  if (earlier.empty()) {
    // The usual case, on the path of every create, reads nothing of the bundle.
    const Fd bundle = TRY(open_setting(kSystemBundle, O_WRONLY | O_APPEND));
    TRY(context(write_all(bundle.get(), pem), kSystemBundle));
  } else {
    std::string bundle = read_setting(kSystemBundle);
    if (const size_t at = bundle.find(earlier); at != std::string::npos) bundle.erase(at, earlier.size());
    TRY(overwrite(kSystemBundle, bundle + pem));
  }
  return overwrite(kLocalCas, pem);
}

// Gives the variables for the tools that would otherwise use bundles of their own.
protocol::Environment trust(std::string_view cas) {
  const std::string pem = concat('\n', trim(cas), '\n');
  const std::string extra = concat(kFacts, "ca.pem");
  report(overwrite(extra, pem));
  std::string bundle = kSystemBundle;
  if (const Status added = add_to_system_bundle(pem); !added) {
    report(added);
    bundle = concat(kFacts, "ca-bundle.pem");
    const std::string system = read_setting(kSystemBundle);
    constexpr std::string_view kEnd = "-----END CERTIFICATE-----";
    const size_t last = system.rfind(kEnd);  // A failed write may have left half a certificate.
    report(overwrite(bundle, system.substr(0, last == std::string::npos ? 0 : last + kEnd.size()) + pem));
  }
  return {{"SSL_CERT_FILE", bundle},  {"REQUESTS_CA_BUNDLE", bundle}, {"PIP_CERT", bundle},
          {"CURL_CA_BUNDLE", bundle}, {"GIT_SSL_CAINFO", bundle},     {"NODE_EXTRA_CA_CERTS", extra}};
}

}  // namespace

Status Identity::adopt(const protocol::Greet& greet) {
  const std::scoped_lock lock(mutex_);
  TRY(set_clock(greet.time));
  TRY(reseed(greet.entropy_hex));
  if (!greet.hostname.empty() && greet.hostname != hostname_) {
    TRY(set_hostname(greet.hostname));
    hostname_ = greet.hostname;
  }
  report(overwrite(concat(kFacts, "sandbox_id"), greet.sandbox_id + '\n'));
  if (!greet.trusted_cas_pem.empty() && greet.trusted_cas_pem != trusted_cas_) {
    trust_env_ = trust(greet.trusted_cas_pem);
    trusted_cas_ = greet.trusted_cas_pem;
  }

  Defaults defaults{.cwd = greet.default_cwd, .env = greet.env};
  if (!greet.default_user.empty()) defaults.user = greet.default_user;
  set_defaults_locked(std::move(defaults));
  // Last, so that whoever sees it change finds the rest in place.
  report(overwrite(concat(kFacts, "clone_count"), concat(++clone_count_, '\n')));
  return {};
}

void Identity::set_environment(const protocol::Environment& env) {
  const std::scoped_lock lock(mutex_);
  set_defaults_locked({.user = defaults_->user, .cwd = defaults_->cwd, .env = env});
}

void Identity::set_defaults_locked(Defaults defaults) {
  defaults.env.insert(trust_env_.begin(), trust_env_.end());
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
