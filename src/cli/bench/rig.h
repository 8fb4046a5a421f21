// The server under test, driven through its public API, and the baseline beside it.
#pragma once

#include <mutex>
#include <thread>

#include "cli/api.h"
#include "cli/bench/host.h"
#include "cli/bench/report.h"

namespace space::cli::bench {

class Stopwatch {
 public:
  double milliseconds() const {
    return std::chrono::duration<double, std::milli>(Steady::now() - began_).count();
  }

 private:
  Steady::time_point began_ = Steady::now();
};

template <typename Work>
Result<double> timed(Work work) {
  const Stopwatch stopwatch;
  TRY(work());
  return stopwatch.milliseconds();
}

inline json::array shell(std::string_view script) {
  return {"bash", "-c", script};
}

inline Result<double> run_bare(Baseline& bare, const json::array& argv) {
  return bare.ask(concat("run ", json::serialize(argv)));
}

// The command must succeed.
Status run_through(Api& client, const std::string& id, const json::array& argv);

// The kernel tidies up after a VM in the background.
inline void settle(Duration time = 150ms) {
  std::this_thread::sleep_for(time);
}

// Its sandboxes have a size, and so a warm pool, of their own: the operator's pools are left as they are.
class Rig {
 public:
  Rig(Api client, std::string template_name) : api(std::move(client)), template_(std::move(template_name)) {}
  ~Rig();

  // Learns the size, and has the server make its snapshot.
  Status prepare(const std::string& vmm);

  Api api;
  std::string runtime;
  std::string template_digest;
  runtime::Size size;
  Result<ServerHost> host = fail(Code::internal, "not prepared");

  // Of the template's snapshot, unless another is named. Null if there is no host.
  Result<std::unique_ptr<Baseline>> baseline() const { return baseline(snapshot_id_, size); }
  Result<std::unique_ptr<Baseline>> baseline(const std::string& snapshot_id, runtime::Size of) const;

  // The pool holds one VM, and only while creates keep coming: so it costs little if this is killed.
  Status open_pool();
  Status set_pool(uint32_t least, uint32_t most);
  Status close_pool();
  // Leaves no spare slots either.
  Status delete_pool();
  // Waits until the server has replaced the spare slots that were used, which would slow whatever came next.
  Status await_spares();
  // Waits until the pool holds that many VMs, and gives its count of hits.
  Result<int64_t> await_pool(int64_t count = 1);
  Result<int64_t> ready_in_pool();

  Result<std::string> create() { return create(size.memory_mib); }
  Result<std::string> create(uint32_t memory_mib) { return create_through(api, of_template(memory_mib)); }
  json::object of_template(uint32_t memory_mib) const {
    return {{"template", template_}, {"resources", resources(memory_mib)}};
  }
  // Several threads may call this at once, each with a client of its own.
  Result<std::string> create_through(Api& client, json::object body);
  // Gives the operation's result. The children of a fork are noted for deletion.
  Result<json::value> act(const std::string& id, std::string_view action, const json::object& body = {});
  Status run(const std::string& id, const json::array& argv) { return run_through(api, id, argv); }
  // Deletes all but the first `kept` of its sandboxes.
  Status delete_sandboxes(size_t kept = 0);

 private:
  json::object resources(uint32_t memory_mib) const;
  std::string pool_path() const;

  std::string template_;
  int64_t disk_mib_ = 0;
  std::string snapshot_id_;
  std::mutex mutex_;
  std::vector<std::string> sandboxes_;
};

}  // namespace space::cli::bench
