#include "sandboxes/guest/usage_history.h"

namespace space::sandboxes {
namespace {

constexpr Duration kSamplePeriod = 5s;
constexpr size_t kSamplesKept = 720;
constexpr size_t kSamplesAtOnce = 16;
constexpr Duration kSampleTime = 2s;
constexpr Duration kFirstSampleSpan = 100ms;

Result<UsageSample> read_usage(machines::Machine& machine) {
  const protocol::Usage usage = TRY(machine.agent().call(protocol::GetUsage{}, after(kSampleTime)));
  return UsageSample{.at = now(), .cpus = machine.spec().size.vcpus, .usage = usage};
}

}  // namespace

UsageHistory::UsageHistory(Node& node) : node_(node), sampler_(kSamplePeriod, [this] { sample_all(); }) {}

std::vector<UsageSample> UsageHistory::of(Sandbox& sandbox) {
  std::unique_lock lock(mutex_);
  if (series_[sandbox.id()].samples.empty()) {
    lock.unlock();
    std::ignore = sample(sandbox);  // One that sleeps or does not answer has none.
    lock.lock();
  }
  const std::deque<UsageSample>& samples = series_[sandbox.id()].samples;
  return {samples.begin(), samples.end()};
}

void UsageHistory::sample_all() {
  std::vector<SandboxPtr> followed = node_.all();
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(series_, [&](const auto& series) { return !node_.find(series.first); });
    std::erase_if(followed, [&](const SandboxPtr& sandbox) {
      return !series_.contains(sandbox->id()) && !sandbox->record().lease;
    });
  }
  in_parallel(followed.size(), kSamplesAtOnce, [&](size_t i) { std::ignore = sample(*followed[i]); });
}

Status UsageHistory::sample(Sandbox& sandbox) {
  const machines::MachinePtr machine = sandbox.machine();
  if (!machine || sandbox.state() != State::running) return {};
  std::unique_lock lock(mutex_);
  const Series& earlier = series_[sandbox.id()];
  const bool carries_on = earlier.machine_id == machine->id();
  UsageSample before = carries_on ? earlier.samples.back() : UsageSample{};
  lock.unlock();
  if (!carries_on) {
    before = TRY(read_usage(*machine));
    std::this_thread::sleep_for(kFirstSampleSpan);
  }
  UsageSample taken = TRY(read_usage(*machine));
  const double used_usec =
      static_cast<double>(taken.usage.cpu_usage_usec) - static_cast<double>(before.usage.cpu_usage_usec);
  const double span_usec = 1000.0 * static_cast<double>(std::max(taken.at - before.at, Duration(1)).count());
  taken.cpu_percent = std::clamp(100 * used_usec / span_usec / taken.cpus, 0.0, 100.0);

  lock.lock();
  Series& series = series_[sandbox.id()];
  series.machine_id = machine->id();
  series.samples.push_back(taken);
  if (series.samples.size() > kSamplesKept) series.samples.pop_front();
  return {};
}

}  // namespace space::sandboxes
