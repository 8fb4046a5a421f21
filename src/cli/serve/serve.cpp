// The server from start to stop: what needs root comes first, then root is dropped, then threads begin.
#include "cli/serve/serve.h"

#include <malloc.h>
#include <sys/resource.h>

#include <csignal>

#include "api/relay/node_plane.h"
#include "base/log_context.h"
#include "base/subprocess.h"
#include "cli/serve/backing.h"
#include "cli/serve/connection_file.h"
#include "cli/serve/egress.h"
#include "cli/serve/host.h"
#include "cli/serve/image.h"
#include "cli/serve/ingress.h"
#include "cli/serve/signals.h"
#include "control/tenancy.h"
#include "node/disk_guard.h"
#include "node/runtime_choice.h"
#include "templates/image/registries.h"

namespace space::cli {
namespace {

constexpr Duration kDrainTime = 20s;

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

Status start_node(const Settings& settings, ImageBuild& build, api::Site& site, cluster::Member* member) {
  const Progress progress = [&](std::string_view step) {
    log::info(step);
    site.set_step(step);
  };
  node::Node& node = site.control.node;
  if (member != nullptr) TRY(member->prepare());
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
  if (member != nullptr) TRY(member->catch_up());
  site.set_ready();
  if (member != nullptr) member->start();
  log::info("ready on ", settings.listen, " with the runtime ", runtime.name());
  return {};
}

// Every step of the server survives its sudden end, so it does not wait for its threads.
[[noreturn]] void stop(api::Site& site, cluster::Member* member, bool put_sandboxes_away, int exit_code) {
  const bool was_ready = site.is_ready();
  if (was_ready && member != nullptr) {
    // It serves meanwhile, so that requests can follow their sandboxes.
    if (put_sandboxes_away) log::if_failed(member->depart(), "move the sandboxes to other nodes");
    member->withdraw();
  }
  site.set_step("stopping");
  if (was_ready) {
    site.control.builds.stop();
    site.control.operations.drain(after(exit_code == 0 ? kDrainTime : Duration::zero()));
    log::info(put_sandboxes_away ? "suspending every sandbox" : "stopping; sandboxes run on");
    if (put_sandboxes_away) site.control.node.suspend_all();
    log::if_failed(site.tenancy.meter.flush(), "book usage");
    site.control.node.abandon();
    const auto has_vm = [](const node::SandboxPtr& sandbox) { return sandbox->machine() != nullptr; };
    if (put_sandboxes_away && std::ranges::any_of(site.control.node.all(), has_vm)) exit_code = 1;
  }
  std::_Exit(exit_code);
}

[[noreturn]] void run_until_stopped(Host& host, ImageBuild& build, api::Site& site, cluster::Member* member,
                                    int signals) {
  const std::jthread starting([&] {
    if (const Status started = start_node(host.settings, build, site, member); !started) {
      log::error(started.error().message);
      stop(site, member, false, 1);
    }
  });
  const std::optional<int> caught = await_stop_signal(signals, host.launcher->death_descriptor());
  if (!caught) {
    log::error("the launcher has ended, so this server cannot go on; start it again");
    stop(site, member, false, 1);
  }
  stop(site, member, caught == SIGPWR || host_is_shutting_down(), 0);
}

}  // namespace

Status serve(const Settings& settings) {
  if (settings.log_format == "json") log::use_json();
  allow_many_descriptors();
  return_large_buffers();
  if (settings.role == "api") return serve_replica(settings);
  const control::EgressOptions egress_options = TRY(load_egress_options(settings));
  const templates::ImportOptions import_options{settings.private_registries, settings.insecure_registries,
                                                settings.registry_mirrors,   settings.max_image_mib,
                                                egress_options.dialer,       egress_options.extra_cas_pem};
  TRY(templates::Registries::make(import_options));
  Host host = TRY(claim_host(settings));
  const control::IngressOptions ingress_options = TRY(settle_ingress(host.settings));
  const launcher::Folders& folders = host.launcher->folders();
  ImageBuild build = TRY(ImageBuild::begin({host.settings.cache_dir, host.settings.debian_mirror}));
  std::optional<ClusterKeys> cluster_keys;
  std::optional<ConnectionFile> connection_file;
  if (settings.role == "node") cluster_keys = TRY(ClusterKeys::read(settings));
  if (!cluster_keys) connection_file = TRY(ConnectionFile::open(folders.root));
  TRY(host.launcher->drop_root());
  // libpq refuses TLS if it may not look for a certificate in the home folder, which was root's.
  if (cluster_keys) TRY(check(::setenv("HOME", folders.state.c_str(), 1), "set HOME"));
  std::optional<SharedServices> shared;
  if (cluster_keys) shared = TRY(reach_services(host.settings, *cluster_keys));
  const Fd signals = TRY(catch_stop_signals());

  const Backing backing = TRY(Backing::open(host, std::move(shared)));
  control::Database& database = backing.database();
  keys::StoredKeyRing& key_ring = *backing.store.key_ring;
  const auto pool = TRY(node::open_pool(*host.launcher, host.settings.min_free_disk_mib * kMiB));
  storage::SnapshotStore store(*backing.store.objects, key_ring);
  const auto egress =
      TRY(control::Egress::open(egress_options, database, backing.ledger(), key_ring, *host.launcher));
  node::Node node({.memory_overcommit = host.settings.memory_overcommit,
                   .shared = backing.shared_ledger(),
                   .runtime_is_auto = host.settings.runtime == "auto",
                   .last_runtime_file = folders.state / node::kLastRuntimeFile},
                  *host.launcher, *egress, std::move(host.runtimes), pool, store, backing.ledger());
  control::Control control(database, backing.ledger(), *egress, node, backing.fleet());
  TRY(control.builds.load(import_options));
  control::Tenancy tenancy(control, database, key_ring, *backing.store.objects, *host.launcher);
  TRY(tenancy.load());
  if (connection_file) TRY(connection_file->write(host.settings, control.keys));

  const control::Ingress ingress = TRY(control::Ingress::open(ingress_options, database, key_ring));
  api::Site site(control, tenancy, ingress, host.settings.public_data_url);
  api::ControlPlane control_plane(site);
  api::DataPlane data_plane(site);
  const std::optional<http::ServerTls> tls = control_tls(ingress_options, host.settings);
  if (!backing.membership) {
    const http::Server control_server(std::move(host.control_listener), control_plane, tls);
    const http::Server data_server(std::move(host.data_listener), data_plane,
                                   data_tls(ingress, host.settings));
    run_until_stopped(host, build, site, nullptr, signals.get());
  }
  cluster::Member member(*backing.membership, control, tenancy);
  api::relay::ProbePlane probe_plane(control_plane);
  api::relay::NodePlane node_plane(site, member, control_plane, data_plane);
  const http::Server probe_server(std::move(host.control_listener), probe_plane, tls);
  const http::Server cluster_server(std::move(host.data_listener), node_plane,
                                    http::ServerTls{backing.membership->links->tls()});
  run_until_stopped(host, build, site, &member, signals.get());
}

}  // namespace space::cli
