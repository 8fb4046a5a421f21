#include "bare_shell.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <boost/json.hpp>
#include <csignal>
#include <filesystem>
#include <fstream>

namespace space::baseline {
namespace {

namespace fs = std::filesystem;
namespace json = boost::json;

constexpr std::string_view kEndMark = "\nspace-baseline status ";
constexpr const char* kSearchPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pid_t spawn(std::vector<std::string> command, int input, int output) {
  const pid_t pid = must(::fork(), "fork");
  if (pid != 0) return pid;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  ::dup2(input, STDIN_FILENO);
  for (const int number : {STDOUT_FILENO, STDERR_FILENO}) ::dup2(output, number);
  std::vector<char*> argv(command.size() + 1);
  std::ranges::transform(command, argv.begin(), [](std::string& word) { return word.data(); });
  ::execvp(argv[0], argv.data());
  ::_exit(127);
}

void run_to_end(const std::vector<std::string>& command) {
  int status = 0;
  must(::waitpid(spawn(command, File(::open("/dev/null", O_RDONLY), "open /dev/null").get(), STDERR_FILENO),
                 &status, 0),
       "wait");
  if (status != 0) throw std::runtime_error(command.front() + " failed");
}

std::string as_script(const std::string& argv) {
  std::string script = "(exec";
  for (const json::value words = json::parse(argv); const json::value& word : words.as_array()) {
    script += " '";
    for (const char letter : word.as_string()) script += letter == '\'' ? R"('\'')" : std::string(1, letter);
    script += '\'';
  }
  return script + ") </dev/null";
}

std::string shell_spec(const std::string& root, const std::string& folder) {
  return json::serialize(json::object{
      {"ociVersion", "1.1.0"},
      {"root", json::object{{"path", folder + "/empty"}}},
      {"process", json::object{{"args", json::array{"/bin/sh"}},
                               {"env", json::array{kSearchPath, "HOME=/home/user", "LANG=C.UTF-8"}},
                               {"cwd", "/home/user"},
                               {"user", json::object{{"uid", 1000}, {"gid", 1000}}}}},
      // runsc keeps the guest's writes in a file only if it has a folder to serve.
      {"mounts", json::array{json::object{{"type", "bind"},
                                          {"source", folder + "/empty"},
                                          {"destination", "/mnt"},
                                          {"options", json::array{"ro"}}},
                             json::object{{"type", "tmpfs"},
                                          {"source", "tmpfs"},
                                          {"destination", "/dev/shm"},
                                          {"options", json::array{"mode=1777"}}}}},
      {"annotations", json::object{{"dev.gvisor.spec.rootfs.type", "erofs"},
                                   {"dev.gvisor.spec.rootfs.source", root},
                                   {"dev.gvisor.spec.rootfs.overlay", "dir=" + folder + "/upper"}}}});
}

}  // namespace

Workplace::Workplace(std::string files, std::string runsc) : runsc_(std::move(runsc)) {
  must(::unshare(CLONE_NEWNS), "make a mount namespace");
  must(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "keep mounts private");
  must(::mkdtemp(folder_.data()) == nullptr ? -1 : 0, "make a folder");
  for (const char* name : {"empty", "lower", "upper", "work", "root"})
    fs::create_directory(fs::path(folder_) / name);
  // The pool is in another mount namespace, so the file is named by a descriptor that stays open.
  files = "/proc/" + std::to_string(::getpid()) + "/fd/" +
          std::to_string(must(::open(files.c_str(), O_RDONLY | O_CLOEXEC), "open " + files));
  if (!is_host()) {
    std::ofstream(folder_ + "/config.json") << shell_spec(files, folder_);
    return;
  }
  run_to_end({"cp", "--sparse=always", files, folder_ + "/image"});
  run_to_end({"sh", "-ec",
              "cd $0; mount -o loop,ro,noload image lower; mount -t overlay -o "
              "lowerdir=lower,upperdir=upper,workdir=work root root;"
              "mount -t proc proc root/proc; mount --bind /dev root/dev",
              folder_});
}

Workplace::~Workplace() {
  for (const char* name : {"/root", "/lower"}) {
    // Removing must not reach into a mount.
    if (::umount2((folder_ + name).c_str(), MNT_DETACH) < 0 && errno != EINVAL) return;
  }
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

std::vector<std::string> Workplace::runsc(const std::vector<std::string>& words) const {
  std::vector<std::string> command{runsc_,
                                   "--root=" + folder_ + "/work",
                                   "--network=none",
                                   "--ignore-cgroups",
                                   "--host-settings=ignore",
                                   "--gofer-network-namespace=new",
                                   "--overlay2=root:dir=" + folder_ + "/upper"};
  command.insert(command.end(), words.begin(), words.end());
  return command;
}

BareShell::BareShell(const Workplace& place) : place_(place) {
  static int count = 0;
  name_ = "bare" + std::to_string(++count) + "x";
}

BareShell::~BareShell() {
  if (pid_ == 0) return;
  input_ = File();
  ::waitpid(pid_, nullptr, 0);
}

void BareShell::start(const std::vector<std::string>& command) {
  std::array<int, 2> in{};
  std::array<int, 2> out{};
  must(::pipe2(in.data(), O_CLOEXEC), "make a pipe");
  must(::pipe2(out.data(), O_CLOEXEC), "make a pipe");
  input_ = File(in[1], "");
  output_ = File(out[0], "");
  pid_ = spawn(command, File(in[0], "").get(), File(out[1], "").get());
  send(":");
  await_end();
}

std::vector<std::string> BareShell::starting(const std::string& verb) const {
  const std::string& folder = place_.folder();
  if (place_.is_host())
    return {"chroot",    "--userspec=1000:1000", folder + "/root", "env",    "-i", "-C", "/home/user",
            kSearchPath, "HOME=/home/user",      "LANG=C.UTF-8",   "/bin/sh"};
  if (verb == "run") return place_.runsc({"run", "--bundle=" + folder, name_});
  return place_.runsc(
      {"restore", "--bundle=" + folder, "--image-path=" + folder + "/first", "--background=false", name_});
}

double BareShell::restore() {
  if (const std::string first = place_.folder() + "/first"; !place_.is_host() && !fs::exists(first)) {
    BareShell original(place_);
    original.start(original.starting("run"));
    run_to_end(place_.runsc({"checkpoint", "--leave-running", "--image-path=" + first, original.name_}));
  }
  const Stopwatch stopwatch;
  start(starting("restore"));
  return stopwatch.milliseconds();
}

double BareShell::start_to_exit(const std::string& argv) {
  const Stopwatch stopwatch;
  start(starting("run"));
  run(argv);
  input_ = File();
  must(::waitpid(std::exchange(pid_, 0), nullptr, 0), "wait");
  return stopwatch.milliseconds();
}

void BareShell::send(const std::string& script) const {
  input_.write(script + "; echo \"" + std::string(kEndMark) + "$?.\"\n");
}

void BareShell::await_end() {
  const auto mark = [&] { return unread_.rfind(kEndMark); };
  while (!unread_.ends_with(".\n") || mark() == std::string::npos) {
    // Only the end is needed, for the mark and for a failure's reason.
    if (unread_.size() > 1024) unread_.erase(0, unread_.size() - 512);
    output_.read_more(unread_);
  }
  if (unread_.substr(mark() + kEndMark.size()) != "0.\n")
    throw std::runtime_error("the command failed: " + unread_.substr(0, mark()));
  unread_.clear();
}

double BareShell::run(const std::string& argv) {
  const std::string script = as_script(argv);
  const Stopwatch stopwatch;
  send(script);
  await_end();
  return stopwatch.milliseconds();
}

double BareShell::upload(size_t bytes) {
  const std::string data(bytes, 'x');
  // The shell reads ahead, so the data must wait until it has the whole command.
  send("{ echo; head -c " + std::to_string(bytes) + " > transfer; }");
  output_.read_more(unread_);
  const Stopwatch stopwatch;
  input_.write(data);
  await_end();
  return stopwatch.milliseconds();
}

double BareShell::download(size_t bytes) {
  std::string piece(size_t{256} << 10, '\0');
  const Stopwatch stopwatch;
  send("cat transfer");
  for (size_t left = bytes; left > 0;) {
    const ssize_t got = must(::read(output_.get(), piece.data(), std::min(left, piece.size())), "read");
    if (got == 0) throw std::runtime_error("the download ended early");
    left -= got;
  }
  await_end();
  return stopwatch.milliseconds();
}

double BareShell::stop_and_copy() {
  const std::string copy = place_.folder() + "/copy";
  fs::remove_all(copy);
  const Stopwatch stopwatch;
  run_to_end(place_.runsc({"checkpoint", "--leave-running", "--direct", "--image-path=" + copy, name_}));
  return stopwatch.milliseconds();
}

}  // namespace space::baseline
