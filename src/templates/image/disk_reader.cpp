#include "templates/image/disk_reader.h"

#include <sys/prctl.h>
#include <sys/resource.h>

#include "launcher/confine.h"
#include "launcher/syscall_filter.h"
#include "protocol/file_walk.h"
#include "templates/image/confined.h"
#include "templates/image/disk_files.h"
#include "templates/limits.h"

namespace space::templates {
namespace {

class DiskAnswers {
 public:
  DiskAnswers(int disk, Socket host, std::string default_user)
      : files_(DiskFiles::open(disk)), channel_(std::move(host)), default_user_(std::move(default_user)) {}

  void give_until_hung_up() {
    while (!channel_.broken()) {
      const Status answered = answer_next();
      if (!answered && !channel_.send_error(answered.error(), kNever)) return;
    }
  }

 private:
  Status answer_next() {
    const json::value request = TRY(parse_json(TRY(channel_.receive(kNever)).bytes));
    if (!files_) return Failure(files_.error());
    const std::string_view verb = request.at("verb").as_string();
    if (verb == protocol::ReadFile::kVerb) {
      TRY(answer(TRY(from_json<protocol::ReadFile>(request.at("body")))));
    } else if (verb == protocol::WalkFiles::kVerb) {
      TRY(answer(TRY(from_json<protocol::WalkFiles>(request.at("body")))));
    } else {
      return fail(Code::internal, "a disk cannot answer '", verb, "'");
    }
    return channel_.send({.kind = protocol::FrameKind::end}, kNever);
  }

  Status answer(const protocol::ReadFile& request) {
    const guest::Account account =
        TRY(files_->find_account(request.actor.user.empty() ? default_user_ : request.actor.user));
    const fs::path path =
        TRY(account.resolve(request.path, [&](const fs::path& each) { return files_->is_link(each); }));
    const struct stat file =
        TRY(files_->open_regular(path, request.actor.with_root_rights ? guest::Account() : account));
    const protocol::FileEntry entry{
        .path = path, .type = protocol::FileType::file, .size = static_cast<uint64_t>(file.st_size)};
    TRY(channel_.send_message(entry, kNever));
    return files_->copy_out(file, request.offset, request.length.value_or(UINT64_MAX), to_host());
  }

  Status answer(const protocol::WalkFiles& request) {
    TRY(channel_.send_message(protocol::Nothing(), kNever));
    return files_->walk(request.root, to_host());
  }

  DiskFiles::Sink to_host() {
    return [this](std::string_view piece) {
      return channel_.send({.kind = protocol::FrameKind::data, .bytes = piece}, kNever);
    };
  }

  Result<DiskFiles> files_;
  protocol::Channel channel_;
  std::string default_user_;
};

Status confine_disk_reader() {
  const launcher::SyscallFilter filter = TRY(launcher::SyscallFilter::for_disk_reader());
  TRY(check(::prctl(PR_SET_NAME, "space-reader"), "take a name"));
  TRY(launcher::limit_resources(8, 4 * kKiB));
  // The server ends it sooner, unless the server is killed.
  const auto seconds = static_cast<rlim_t>(limits::kDiskReaderProcessorTime / 1s);
  const rlimit time{seconds, seconds};
  TRY(check(::setrlimit(RLIMIT_CPU, &time), "limit its time"));
  // This covers every mapping, since that of data leaves out shared ones and stacks.
  const std::string sizes = TRY(read_file("/proc/self/statm"));
  const rlim_t mapped = parse_integer<rlim_t>(split(sizes, ' ').at(0)).value_or(0) * ::getpagesize();
  const rlim_t bytes = mapped + (limits::kDiskReaderMemoryMib * kMiB);
  const rlimit memory{bytes, bytes};
  TRY(check(::setrlimit(RLIMIT_AS, &memory), "limit its memory"));
  return filter.install();
}

}  // namespace

DiskReader::DiskReader(Fd disk, std::string default_user)
    : disk_(std::move(disk)),
      default_user_(default_user.empty() ? "root" : std::move(default_user)),
      agent_([this](Deadline) { return start_process(); }) {}

void DiskReader::end() {
  agent_.disconnect();
  stop_.request_stop();
}

Result<Socket> DiskReader::start_process() {
  std::pair<Socket, Socket> ends = TRY(Socket::pair());
  TRY(processes_.spawn([this, theirs = std::move(ends.second)]() mutable {
    // Closed as soon as the process has ended, which is how the caller learns of that.
    const Socket connection = std::move(theirs);
    const auto ended = run_confined({.argv = {std::string(kDiskReaderProgramName), default_user_},
                                     .program = "/proc/self/exe",
                                     .descriptors = {disk_.get(), connection.descriptor()},
                                     .jails_itself = true},
                                    stop_.get_token());
    if (!ended && !stop_.stop_requested()) log::warning("read a disk: ", printable(ended.error().message));
  }));
  return std::move(ends.first);
}

void disk_reader_main(std::span<const std::string> arguments) {
  constexpr int kDisk = 3;
  constexpr int kConnection = 4;
  const Status confined = arguments.size() == 1
                              ? confine_disk_reader()
                              : fail(Code::invalid, kDiskReaderProgramName, " takes the default user");
  if (!confined) {
    (void)write_all(STDERR_FILENO, confined.error().message);
    std::_Exit(1);
  }
  DiskAnswers(kDisk, Socket(Fd(kConnection)), arguments[0]).give_until_hung_up();
  std::_Exit(0);
}

}  // namespace space::templates
