#include "cli/bench/rig.h"

#include <thread>

#include "cli/output.h"

namespace space::cli::bench {
namespace {

constexpr std::string_view kPools = "/admin/api/v1/warm-pools";
constexpr Duration kFillTime = 10min;
constexpr Duration kPoolPollTime = 50ms;
// In case this is killed.
constexpr std::string_view kTtl = "3600s";

}  // namespace

Rig::~Rig() {
  if (const Status deleted = delete_sandboxes(); !deleted) say(deleted.error().message);
  if (disk_mib_ > 0) (void)api.send("DELETE", pool_path(), nullptr);
}

Status Rig::prepare(const std::string& vmm) {
  const json::value variant = value_at(TRY(api.get(template_path(template_))), "/variants/0");
  runtime = text_at(variant, "/runtime");
  template_digest = text_at(variant, "/content_hash");
  size = {static_cast<uint32_t>(number_at(variant, "/resources/vcpu")),
          static_cast<uint32_t>(number_at(variant, "/resources/memory_mib"))};
  disk_mib_ = number_at(variant, "/resources/disk_mib") + 1;
  TRY(open_pool());
  snapshot_id_ = text_at(TRY(api.get(pool_path())), "/snapshot_id");
  host = ServerHost::find(snapshot_id_, runtime, vmm);
  return close_pool();
}

Result<std::unique_ptr<Baseline>> Rig::baseline(const std::string& snapshot_id, runtime::Size of) const {
  if (!host) return nullptr;
  return host->start_baseline(snapshot_id, of);
}

json::object Rig::resources(uint32_t memory_mib) const {
  return {{"vcpu", size.vcpus}, {"memory_mib", memory_mib}, {"disk_mib", disk_mib_}};
}

std::string Rig::pool_path() const {
  return concat(kPools, '/', http::percent_encode(template_), "?disk_mib=", disk_mib_);
}

Status Rig::set_pool(uint32_t least, uint32_t most) {
  const json::object pool{{"template", template_},
                          {"resources", resources(size.memory_mib)},
                          {"target_ready_slots", least},
                          {"max_ready_slots", most}};
  TRY(api.send("PUT", std::string(kPools), pool));
  return {};
}

Status Rig::open_pool() {
  TRY(set_pool(0, 1));
  TRY(await_pool());
  return {};
}

Status Rig::close_pool() {
  TRY(set_pool(0, 0));
  while (TRY(ready_in_pool()) > 0) std::this_thread::sleep_for(kPoolPollTime);
  return await_spares();
}

Status Rig::delete_pool() {
  TRY(api.send("DELETE", pool_path(), nullptr));
  return {};
}

Result<int64_t> Rig::ready_in_pool() {
  return number_at(TRY(api.get(pool_path())), "/ready_slots");
}

Status Rig::await_spares() {
  for (const Deadline deadline = after(kFillTime); Steady::now() < deadline;) {
    const Result<json::value> pool = api.get(pool_path());
    if (!pool) return pool.error().code == Code::not_found ? Status() : Failure(pool.error());
    if (number_at(*pool, "/spare_slots") >= number_at(*pool, "/wanted_spare_slots")) return {};
    if (const std::string problem = text_at(*pool, "/problem"); !problem.empty())
      return fail(Code::no_capacity, "the spare slots do not fill: ", printable(problem));
    std::this_thread::sleep_for(kPoolPollTime);
  }
  return fail(Code::timed_out, "the spare slots did not fill");
}

Result<int64_t> Rig::await_pool(int64_t count) {
  for (const Deadline deadline = after(kFillTime); Steady::now() < deadline;) {
    const json::value pool = TRY(api.get(pool_path()));
    if (number_at(pool, "/ready_slots") >= count) {
      TRY(await_spares());
      return number_at(pool, "/hits");
    }
    if (const std::string problem = text_at(pool, "/problem"); !problem.empty())
      return fail(Code::no_capacity, "the warm pool does not fill: ", printable(problem));
    if (number_at(pool, "/wanted_slots") == 0) {
      const size_t others = sandboxes_.size();
      TRY(create());
      TRY(delete_sandboxes(others));
    }
    std::this_thread::sleep_for(kPoolPollTime);
  }
  return fail(Code::timed_out, "the warm pool did not fill");
}

Result<std::string> Rig::create_through(Api& client, json::object body) {
  body.insert({{"name", "bench"}, {"ttl", kTtl}});
  std::string id = text_at(TRY(client.complete("POST", "/v1/sandboxes", body)), "/result/sandbox_id");
  const std::scoped_lock lock(mutex_);
  return sandboxes_.emplace_back(std::move(id));
}

Result<json::value> Rig::act(const std::string& id, std::string_view action, const json::object& body) {
  json::value result =
      value_at(TRY(api.complete("POST", concat(sandbox_path(id), ':', action), body)), "/result");
  Status whole;
  if (const json::value children = value_at(result, "/results"); children.is_array()) {
    for (const json::value& child : children.get_array()) {
      if (const std::string made = text_at(child, "/sandbox_id"); !made.empty()) {
        sandboxes_.push_back(made);
      } else {
        whole = Failure(error_from(value_at(child, "/error")));
      }
    }
  }
  TRY(whole);
  return result;
}

Status run_through(Api& client, const std::string& id, const json::array& argv) {
  const json::value ran = TRY(client.post(sandbox_path(id) + ":exec", json::object{{"command", argv}}));
  if (number_at(ran, "/exit_code") == 0) return {};
  return fail(Code::invalid, "the command ended with the code ", number_at(ran, "/exit_code"), ": ",
              printable(trim(text_at(ran, "/stderr"))));
}

Status Rig::delete_sandboxes(size_t kept) {
  for (; sandboxes_.size() > kept; sandboxes_.pop_back()) {
    const Result<json::value> deleted = api.complete("DELETE", sandbox_path(sandboxes_.back()));
    if (!deleted && deleted.error().code != Code::not_found) return Failure(deleted.error());
  }
  return {};
}

}  // namespace space::cli::bench
