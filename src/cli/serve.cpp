// The server from start to stop: what needs root comes first, then root is dropped, then threads begin.
#include "cli/serve.h"

#include <malloc.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>

#include <csignal>

#include "api/planes.h"
#include "base/log_context.h"
#include "base/subprocess.h"
#include "cli/serve_connection_file.h"
#include "cli/serve_egress.h"
#include "cli/serve_host.h"
#include "cli/serve_image.h"
#include "cli/serve_ingress.h"
#include "cli/serve_store.h"
#include "control/tenancy.h"
#include "keys/local_master_key.h"
#include "templates/registries.h"

namespace space::cli {
namespace {

constexpr Duration kDrainTime = 20s;

Result<Fd> catch_stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGPWR}) sigaddset(&signals, number);
  TRY(check(::sigprocmask(SIG_BLOCK, &signals, nullptr), "block signals"));
  (void)std::signal(SIGPIPE, SIG_IGN);
  (void)std::signal(SIGHUP, SIG_IGN);
  return own(::signalfd(-1, &signals, SFD_CLOEXEC), "signalfd");
}

// Each sandbox and each connection takes a few.
void allow_many_descriptors() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) < 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

// Left to itself, glibc raises this threshold, and then each thread's arena keeps the largest buffers it saw.
void return_large_buffers() {
  ::mallopt(M_MMAP_THRESHOLD, kMiB);
  ::mallopt(M_TRIM_THRESHOLD, 2 * kMiB);
}

bool host_is_shutting_down() {
  bool stopping = false;
  (void)run_program({"systemctl", "is-system-running"},
                    [&](std::string_view line) { stopping = line == "stopping"; });
  return stopping;
}

Status start_node(const Settings& settings, ImageBuild& build, api::Site& site) {
  const templates::Progress progress = [&](std::string_view step) {
    log::info(step);
    site.set_step(step);
  };
  node::Node& node = site.control.node;
  const templates::BaseImage base = TRY(build.finish(progress));
  node.templates().add_built_in(build.interpreter(base));
  TRY(node.start(base, progress));
  site.tenancy.encryption.start();
  TRY(site.control.sandboxes.settle_operations());
  TRY(site.control.warm_pools.load(settings.warm_pool_min, settings.warm_pool_max));
  const vmm::Runtime& runtime = node.services().machines.runtime();
  if (runtime.isolation() == vmm::Isolation::emulated) {
    log::warning(
        "sandboxes are emulated: they are slower, and QEMU makes no security promise without KVM. "
        "Do not run code that you distrust here");
  }
  log::info("ready on ", settings.listen, " with the runtime ", runtime.name());
  return {};
}

// Every step of the server survives its sudden end, so it does not wait for its threads.
[[noreturn]] void stop(api::Site& site, bool suspend_sandboxes, int exit_code) {
  const bool was_ready = site.is_ready();
  site.set_step("stopping");
  if (was_ready) {
    site.control.builds.stop();
    site.control.operations.drain(after(exit_code == 0 ? kDrainTime : Duration::zero()));
    log::info(suspend_sandboxes ? "suspending every sandbox" : "stopping; sandboxes run on");
    if (suspend_sandboxes) site.control.node.suspend_all();
    log::if_failed(site.tenancy.meter.flush(), "book usage");
    site.control.node.abandon();
    const auto has_vm = [](const node::SandboxPtr& sandbox) { return sandbox->machine() != nullptr; };
    if (suspend_sandboxes && std::ranges::any_of(site.control.node.all(), has_vm)) exit_code = 1;
  }
  std::_Exit(exit_code);
}

[[noreturn]] void run_until_stopped(api::Site& site, int signals, int launcher_death) {
  std::array<pollfd, 2> watched{{{signals, POLLIN, 0}, {launcher_death, POLLIN, 0}}};
  while (::poll(watched.data(), watched.size(), -1) < 0) {
  }
  signalfd_siginfo caught{};
  if (watched[0].revents == 0 || ::read(signals, &caught, sizeof caught) < 0) {
    log::error("the launcher has ended, so this server cannot go on; start it again");
    stop(site, false, 1);
  }
  stop(site, caught.ssi_signo == SIGPWR || host_is_shutting_down(), 0);
}

}  // namespace

Status serve(const Settings& settings) {
  if (settings.log_format == "json") log::use_json();
  allow_many_descriptors();
  return_large_buffers();
  const control::EgressOptions egress_options = TRY(load_egress_options(settings));
  const templates::ImportOptions import_options{settings.private_registries, settings.insecure_registries,
                                                settings.registry_mirrors,   settings.max_image_mib,
                                                egress_options.dialer,       egress_options.extra_cas_pem};
  TRY(templates::Registries::make(import_options));
  Host host = TRY(claim_host(settings));
  const control::IngressOptions ingress_options = TRY(settle_ingress(host.settings));
  const launcher::Folders& folders = host.launcher->folders();
  ImageBuild build = TRY(ImageBuild::begin({host.settings.cache_dir, host.settings.debian_mirror}));
  ConnectionFile connection_file = TRY(ConnectionFile::open(folders.root));
  TRY(host.launcher->drop_root());
  const Fd signals = TRY(catch_stop_signals());

  const auto database = TRY(control::Database::open(folders.state / control::kDatabaseFile));
  const auto pool =
      TRY(storage::Pool::open({folders.pool, folders.root, host.settings.min_free_disk_mib * kMiB}));
  const auto objects = TRY(open_store(host.settings, folders));
  const auto key_ring = TRY(keys::open_local_key_ring(folders.state / control::kMasterKeyFile, *objects,
                                                      key_ring_options(host.settings)));
  storage::SnapshotStore store(*objects, *key_ring);
  control::SqlLedger ledger(*database);
  const auto egress =
      TRY(control::Egress::open(egress_options, *database, ledger, *key_ring, *host.launcher));
  node::Node node({.memory_overcommit = host.settings.memory_overcommit}, *host.launcher, *egress,
                  std::move(host.runtimes), pool, store, ledger);
  control::Control control(*database, ledger, *egress, node);
  TRY(control.builds.load(import_options));
  control::Tenancy tenancy(control, *database, *key_ring, *objects, *host.launcher);
  TRY(tenancy.load());
  TRY(connection_file.write(host.settings, control.keys));

  const control::Ingress ingress = TRY(control::Ingress::open(ingress_options, *database, *key_ring));
  api::Site site(control, tenancy, ingress, host.settings.public_data_url);
  api::ControlPlane control_plane(site);
  api::DataPlane data_plane(site);
  std::optional<http::ServerTls> control_tls;
  if (ingress_options.certificate) control_tls = {*ingress_options.certificate, host.settings.tls_only};
  const http::Server control_server(std::move(host.control_listener), control_plane, control_tls);
  const http::Server data_server(std::move(host.data_listener), data_plane,
                                 http::ServerTls{ingress.tls(), host.settings.tls_only});
  const std::jthread starting([&] {
    if (const Status started = start_node(host.settings, build, site); !started) {
      log::error(started.error().message);
      stop(site, false, 1);
    }
    site.set_ready();
  });
  run_until_stopped(site, signals.get(), host.launcher->death_descriptor());
}

}  // namespace space::cli
