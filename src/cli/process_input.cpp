#include "cli/process_input.h"

#include "base/digest.h"
#include "base/limits.h"

namespace space::cli {
namespace {

constexpr size_t kPieceBytes = 64 * kKiB;
constexpr int64_t kUnacknowledgedPieces = 4;

}  // namespace

ProcessInput::~ProcessInput() {
  disconnect();
  stop();
}

void ProcessInput::stop() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

void ProcessInput::read_stdin() {
  thread_.emplace([this](const InputThread::Wait& wait) { pump(wait); });
}

void ProcessInput::connect(std::shared_ptr<http::WebSocket> socket) {
  std::unique_lock lock(mutex_);
  socket_ = std::move(socket);
  changed_.notify_all();
  if (!at_end_) return;
  // The last connection may have dropped before this arrived.
  const json::object frame{{"type", "close_stdin"}, {"seq", sent_ + 1}};
  lock.unlock();
  send(frame);
}

bool ProcessInput::disconnect() {
  const std::scoped_lock lock(mutex_);
  if (socket_) std::exchange(socket_, nullptr)->abort();
  return std::exchange(acknowledged_, sent_) >= sent_ || stopping_;
}

void ProcessInput::acknowledge(int64_t sequence) {
  const std::scoped_lock lock(mutex_);
  acknowledged_ = std::max(acknowledged_, sequence);
  changed_.notify_all();
}

void ProcessInput::send(const json::object& frame) {
  std::unique_lock lock(mutex_);
  const auto socket = socket_;
  lock.unlock();
  // The thread that receives notices a broken connection.
  if (socket) std::ignore = socket->send_text(json::serialize(frame));
}

void ProcessInput::pump(const InputThread::Wait& wait) {
  std::vector<char> buffer(kPieceBytes);
  while (wait(STDIN_FILENO, kNever)) {
    const ssize_t size = ::read(STDIN_FILENO, buffer.data(), buffer.size());
    if (size < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (!send_piece({buffer.data(), static_cast<size_t>(std::max<ssize_t>(size, 0))})) return;
  }
}

bool ProcessInput::send_piece(std::string_view bytes) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock,
                [&] { return stopping_ || (socket_ && sent_ - acknowledged_ < kUnacknowledgedPieces); });
  if (stopping_) return false;
  at_end_ = bytes.empty();
  json::object frame{{"type", at_end_ ? "close_stdin" : "input"}, {"seq", sent_ + 1}};
  const auto socket = socket_;
  if (!at_end_) ++sent_;
  lock.unlock();
  if (!bytes.empty()) frame["data_base64"] = to_base64(bytes);
  std::ignore = socket->send_text(json::serialize(frame));
  return !bytes.empty();
}

}  // namespace space::cli
