#include "runtime/firecracker/requests.h"

#include "base/limits.h"
#include "protocol/network.h"
#include "runtime/host.h"
#include "runtime/micro_vm.h"

namespace space::runtime::firecracker {
namespace {

using launcher::jail_path;
using launcher::JailFile;

constexpr std::string_view kDrive = "disk";
// The host maps a guest's memory in small pages, so one touch of a huge page would cost 512 faults, and 2 MiB
// of the next snapshot. A program can still ask for them.
constexpr std::string_view kOwnKernelArguments = " reboot=k transparent_hugepage=madvise";
constexpr uint64_t kEntropyBytesPerSecond = kMiB;

// A bucket of size 0 is no limit.
json::object each_second(uint64_t tokens) {
  return {{"size", tokens}, {"refill_time", 1000}};
}

json::object bandwidth(uint64_t bytes) {
  json::object limiter;
  limiter["bandwidth"] = each_second(bytes);
  return limiter;
}

Request limited_drive(std::string method, const RateLimits& limits, json::object body) {
  json::object limiter = bandwidth(limits.disk_mib * kMiB);
  limiter["ops"] = each_second(limits.disk_operations);
  body["drive_id"] = kDrive;
  body["rate_limiter"] = std::move(limiter);
  return {std::move(method), concat("/drives/", kDrive), std::move(body)};
}

Request limited_link(std::string method, const protocol::Link& link, uint32_t mib, json::object body) {
  body["iface_id"] = link.tap;
  body["rx_rate_limiter"] = bandwidth(mib * kMiB);
  body["tx_rate_limiter"] = bandwidth(mib * kMiB);
  return {std::move(method), concat("/network-interfaces/", link.tap), std::move(body)};
}

Request add_link(const protocol::Link& link, uint32_t mib) {
  return limited_link("PUT", link, mib,
                      {{"host_dev_name", link.tap}, {"guest_mac", mac_text(link.guest_mac)}});
}

Request put(std::string path, json::object body) {
  return {"PUT", std::move(path), std::move(body)};
}

Request set_state(std::string_view state) {
  return {"PATCH", "/vm", json::object{{"state", state}}};
}

Request save_to(std::string_view memory_path, SnapshotKind kind) {
  return put("/snapshot/create", {{"snapshot_type", kind == SnapshotKind::full ? "Full" : "Diff"},
                                  {"snapshot_path", concat(launcher::kScratchFolder, '/', kDevicesName)},
                                  {"mem_file_path", memory_path}});
}

// Null if the list has none of that name.
json::value device_in(const json::value& configuration, std::string_view list, std::string_view key,
                      std::string_view name) {
  const json::value devices = value_at(configuration, list);
  if (!devices.is_array()) return {};
  for (const json::value& device : devices.get_array()) {
    if (text_at(device, key) == name) return device;
  }
  return {};
}

// Firecracker shows no bucket where there is no limit.
bool has_limit(const json::value& device, std::string_view bucket, uint64_t tokens) {
  return device.is_object() && std::cmp_equal(number_at(device, concat(bucket, "/size")), tokens);
}

}  // namespace

std::vector<Request> boot_requests(Size size, const RateLimits& limits) {
  json::object entropy;
  entropy["rate_limiter"] = bandwidth(kEntropyBytesPerSecond);
  return {
      put("/machine-config",
          {{"vcpu_count", size.vcpus}, {"mem_size_mib", size.memory_mib}, {"track_dirty_pages", true}}),
      put("/boot-source", {{"kernel_image_path", jail_path(JailFile::kernel)},
                           {"initrd_path", jail_path(JailFile::initramfs)},
                           {"boot_args", concat(kKernelArguments, kOwnKernelArguments)}}),
      limited_drive("PUT", limits,
                    {{"path_on_host", jail_path(JailFile::disk)},
                     {"is_root_device", true},
                     {"is_read_only", false},
                     {"cache_type", "Writeback"},
                     {"io_engine", "Sync"}}),
      add_link(protocol::kWorkloadLink, limits.network_mib),
      add_link(protocol::kAgentLink, 0),
      put("/balloon", {{"amount_mib", 0}, {"deflate_on_oom", true}, {"free_page_reporting", true}}),
      put("/entropy", std::move(entropy)),
      put("/actions", {{"action_type", "InstanceStart"}}),
  };
}

Request restore_request() {
  const json::object memory{{"backend_type", "File"}, {"backend_path", jail_path(JailFile::memory)}};
  return put("/snapshot/load", {{"snapshot_path", jail_path(JailFile::devices)},
                                {"mem_backend", memory},
                                {"track_dirty_pages", true},
                                {"resume_vm", true}});
}

std::vector<Request> limit_requests(const json::value& configuration, const RateLimits& limits) {
  std::vector<Request> requests;
  const json::value drive = device_in(configuration, "/drives", "/drive_id", kDrive);
  if (!has_limit(drive, "/rate_limiter/bandwidth", limits.disk_mib * kMiB) ||
      !has_limit(drive, "/rate_limiter/ops", limits.disk_operations))
    requests.push_back(limited_drive("PATCH", limits, {}));
  const json::value link =
      device_in(configuration, "/network-interfaces", "/iface_id", protocol::kWorkloadLink.tap);
  if (!has_limit(link, "/rx_rate_limiter/bandwidth", limits.network_mib * kMiB) ||
      !has_limit(link, "/tx_rate_limiter/bandwidth", limits.network_mib * kMiB))
    requests.push_back(limited_link("PATCH", protocol::kWorkloadLink, limits.network_mib, {}));
  return requests;
}

Request state_request() {
  return {"GET", "/", std::nullopt};
}

Request configuration_request() {
  return {"GET", "/vm/config", std::nullopt};
}

Request pause_request() {
  return set_state("Paused");
}

Request resume_request() {
  return set_state("Resumed");
}

Request snapshot_request(SnapshotKind kind) {
  return save_to(concat(launcher::kScratchFolder, '/', kMemoryName), kind);
}

Request forget_changes_request() {
  return save_to("/dev/null", SnapshotKind::diff);
}

}  // namespace space::runtime::firecracker
