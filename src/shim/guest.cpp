#include "shim/guest.h"

#include <sys/stat.h>

#include "shim/pages.h"

namespace space::shim {
namespace {

// A save wakes every sleeper, which must not count as work, or an idle guest would be saved for ever.
constexpr Duration kAftermathTime = 4ms;

fs::path up_to_date_path() {
  return fs::path(kWorkFolder) / kUpToDateName;
}

Result<Fd> copy_of(int descriptor) {
  return own(::fcntl(descriptor, F_DUPFD_CLOEXEC, 0), "copy a descriptor");
}

}  // namespace

Status Guest::freeze_locked(bool frozen) {
  if (frozen == is_frozen_) return {};
  if (!frozen && ::unlink(up_to_date_path().c_str()) == 0) TRY(sync_path(kWorkFolder));
  TRY(frozen ? sentry_.pause() : sentry_.resume());
  is_frozen_ = frozen;
  return {};
}

Status Guest::set_paused(bool paused) {
  const std::scoped_lock lock(mutex_);
  is_paused_ = paused;
  return settle_locked();
}

Status Guest::set_held(bool held) {
  const std::scoped_lock lock(mutex_);
  is_held_ = held;
  return settle_locked();
}

bool Guest::is_paused() const {
  const std::scoped_lock lock(mutex_);
  return is_paused_;
}

// The descriptor is as old as the guest, so it hears of every write that the host has lost.
Status Guest::write_back() const {
  constexpr unsigned kWhole =
      SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
  static std::atomic<int> loss = 0;
  if (::sync_file_range(sentry_.store(), 0, 0, kWhole) < 0) loss = errno;
  if (loss == 0) return {};
  return fail(Code::corrupt,
              os_failure(loss, "the host has lost writes to this sandbox's files").error().message);
}

std::chrono::nanoseconds Guest::store_written_at() const {
  struct stat store{};
  ::fstat(sentry_.store(), &store);
  return std::chrono::seconds(store.st_mtim.tv_sec) + std::chrono::nanoseconds(store.st_mtim.tv_nsec);
}

bool Guest::saved_as_captured() const {
  const std::scoped_lock lock(mutex_);
  return captured_ == mark_;
}

bool Guest::may_have_written() const {
  const std::scoped_lock lock(mutex_);
  return sentry_.processor_time() > time_at_save_ + kAftermathTime ||
         store_written_at() != mark_.store_written_at;
}

Status Guest::keep_locked(const FileListing& listing) {
  TRY(write_back());
  const Mark mark{TRY(listing.digest()), store_written_at()};
  if (!saved_ || mark != mark_)
    saved_ = std::make_shared<Fd>(TRY(join_saved_files(kWorkFolder, sentry_.store(), listing)));
  mark_ = mark;
  saved_at_ = now();
  return {};
}

Status Guest::save_frozen_locked() {
  const FileListing listing = TRY(FileListing::make(kWorkFolder));
  const auto before = sentry_.processor_time();
  TRY(sentry_.list_files(listing));
  time_to_save_ = std::chrono::floor<Duration>(sentry_.processor_time() - before);
  return keep_locked(listing);
}

Status Guest::publish() {
  const std::scoped_lock alone(publishing_);
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Fd> saved = saved_;
  const int64_t milliseconds = saved_at_.time_since_epoch().count();
  lock.unlock();
  const timespec time{.tv_sec = milliseconds / 1000, .tv_nsec = milliseconds % 1000 * 1000000};
  TRY(check(::futimens(saved->get(), std::array{time, time}.data()), "date the guest's files"));
  if (saved != published_) TRY(publish_saved_files(kWorkFolder, saved->get()));
  published_ = saved;
  return {};
}

Result<Descriptors> Guest::capture() {
  const std::scoped_lock lock(mutex_);
  if (!is_paused_) return fail(Code::conflict, "the guest is not paused");
  Fd state = TRY(unnamed_file(kWorkFolder));
  Fd map = TRY(unnamed_file(kWorkFolder));
  const FileListing listing = TRY(FileListing::make(kWorkFolder));
  Fd pages = TRY(unnamed_file(kMemoryFolder));
  TRY(sentry_.checkpoint(state.get(), map.get(), pages.get(), listing));
  TRY(keep_locked(listing));
  captured_ = mark_;
  Fd files = TRY(copy_of(saved_->get()));
  TRY(check(::lseek(map.get(), 0, SEEK_SET), "seek"));
  const std::vector<Span> spans = TRY(saved_spans(TRY(read_all(map.get(), kLargestMapBytes)), UINT64_MAX));
  Fd places = TRY(unnamed_file(kMemoryFolder));
  TRY(write_at(places.get(), {reinterpret_cast<const char*>(spans.data()), spans.size() * sizeof(Span)}, 0));
  return descriptors_of(std::move(files), std::move(state), std::move(map), std::move(pages),
                        std::move(places));
}

Status Guest::export_files(int archive) {
  const std::scoped_lock lock(mutex_);
  return sentry_.export_files(archive);
}

Status Guest::pause_and_save() {
  std::unique_lock lock(mutex_);
  is_paused_ = true;
  TRY(settle_locked());
  TRY(save_frozen_locked());
  const Timestamp saved_at = saved_at_;
  lock.unlock();
  TRY(publish());
  lock.lock();
  return is_frozen_ && saved_at == saved_at_ ? write_file(up_to_date_path(), "", 0644) : Status();
}

Status Guest::save() {
  TRY(write_back());
  std::unique_lock lock(mutex_);
  TRY(freeze_locked(true));
  const Status saved = save_frozen_locked();
  TRY(settle_locked());
  TRY(saved);
  time_at_save_ = sentry_.processor_time();
  lock.unlock();
  return publish();
}

}  // namespace space::shim
