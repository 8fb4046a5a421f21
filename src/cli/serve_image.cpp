#include "cli/serve_image.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <array>

namespace space::cli {
namespace {

[[noreturn]] void build(const templates::ImageOptions& options, int steps) {
  // The server's ports, lock and launcher must end with the server.
  constexpr int kSteps = 3;
  if (steps != kSteps && ::dup3(steps, kSteps, O_CLOEXEC) < 0) std::_Exit(1);
  ::close_range(kSteps + 1, ~0U, 0);
  const auto report = [](std::string_view step) { ::send(kSteps, step.data(), step.size(), MSG_NOSIGNAL); };
  const Result<templates::BaseImage> image = templates::ensure_base_image(options, report);
  if (!image) report(image.error().message);
  std::_Exit(image ? 0 : 1);
}

}  // namespace

Result<ImageBuild> ImageBuild::begin(const templates::ImageOptions& options) {
  std::array<int, 2> ends{};
  TRY(check(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "make a socket pair"));
  Fd ours(ends[0]);
  const Fd theirs(ends[1]);
  const pid_t child = ::fork();
  TRY(check(child, "fork"));
  if (child == 0) build(options, theirs.get());
  return ImageBuild(options, child, std::move(ours));
}

Result<templates::BaseImage> ImageBuild::finish(const templates::Progress& progress) {
  std::string last = "its builder was killed";
  std::array<char, 4096> buffer;
  for (ssize_t size = 0; (size = ::recv(steps_.get(), buffer.data(), buffer.size(), 0)) > 0;) {
    last.assign(buffer.data(), size);
    progress(last);
  }
  int status = 0;
  TRY(check(::waitpid(child_, &status, 0), "wait for the base image"));
  if (status != 0) return fail(Code::failed_precondition, "the base image could not be made: ", last);
  return context(templates::ensure_base_image(options_, progress), "the user spaceport must be able to read ",
                 options_.cache_dir);
}

}  // namespace space::cli
