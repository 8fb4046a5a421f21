#include "guest/journal.h"

#include <algorithm>

namespace space::guest {
namespace {

constexpr size_t kRecordOverhead = 128;

}  // namespace

void Journal::append(Output output, std::string_view bytes, Deadline now) {
  if (sealed_ || records_.empty() || records_.back().output != output ||
      records_.back().bytes->size() + bytes.size() > limits::kJournalRecordBytes) {
    open_record(output);
  }
  records_.back().bytes->append(bytes);
  count(bytes.size(), now);
}

void Journal::append_whole(Output output, std::string bytes, Deadline now) {
  open_record(output);
  *records_.back().bytes = std::move(bytes);
  count(records_.back().bytes->size(), now);
}

void Journal::open_record(Output output) {
  seal();
  records_.push_back({.seq = ++last_seq_,
                      .output = output,
                      .bytes = std::make_shared<std::string>(),
                      .size_before = size_ever_});
  size_ever_ += kRecordOverhead;
  sealed_ = false;
}

void Journal::count(size_t bytes, Deadline now) {
  size_ever_ += bytes;
  while (size() > limits::kJournalBytes && can_drop(now)) drop_oldest();
}

uint64_t Journal::last_seq() {
  seal();
  return last_seq_;
}

std::optional<Journal::Record> Journal::first_after(uint64_t seq) {
  const size_t index = index_after(seq);
  if (index == records_.size()) return std::nullopt;
  if (index + 1 == records_.size()) seal();
  return records_[index];
}

Journal::Place Journal::add_reader(uint64_t after_seq) {
  return readers_.insert(readers_.end(), std::min(after_seq, last_seq()));
}

void Journal::remove_reader(Place place, Deadline now) {
  departed_at_seq_ = *place;
  grace_ends_ = now + limits::kReaderGraceTime;
  readers_.erase(place);
}

size_t Journal::lag(Deadline now) const {
  const std::optional<uint64_t> seq = pace(now);
  return seq ? size_after(*seq) : 0;
}

bool Journal::can_drop(Deadline now) const {
  return !records_.empty() && records_.front().seq <= pace(now).value_or(last_seq_);
}

std::optional<uint64_t> Journal::pace(Deadline now) const {
  if (!readers_.empty()) return std::ranges::max(readers_);
  if (now < grace_ends_) return departed_at_seq_;
  return std::nullopt;
}

size_t Journal::index_after(uint64_t seq) const {
  const uint64_t dropped = last_seq_ - records_.size();
  return std::clamp(seq, dropped, last_seq_) - dropped;
}

size_t Journal::size_after(uint64_t seq) const {
  const size_t index = index_after(seq);
  return index == records_.size() ? 0 : size_ever_ - records_[index].size_before;
}

void Journal::seal() {
  if (!std::exchange(sealed_, true) && !records_.empty()) records_.back().bytes->shrink_to_fit();
}

}  // namespace space::guest
