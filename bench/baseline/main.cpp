// Usage: space-baseline SNAPSHOT_FOLDER QEMU ARGUMENT...
//        space-baseline SNAPSHOT_FOLDER FIRECRACKER
//        space-baseline --runsc EROFS_ROOT RUNSC
//        space-baseline --host EXT4_IMAGE
//
// What `space bench` compares the server with. Run as root, it reads one request a line and answers each with
// the milliseconds that it took. All but `restore`, `cold` and `end` act on the latest VM.
//
//   restore | run JSON_ARGV | cold JSON_ARGV | upload BYTES | download BYTES | copy | end
#include <csignal>
#include <functional>
#include <iostream>
#include <list>
#include <memory>
#include <optional>

#include "bare_shell.h"
#include "bare_vm.h"

namespace space::baseline {
namespace {

using Make = std::function<std::unique_ptr<Bare>()>;

double answer(const std::string& verb, const std::string& operand, const Make& make,
              std::list<std::unique_ptr<Bare>>& vms) {
  if (verb == "restore") return vms.emplace_back(make())->restore();
  if (verb == "cold") return dynamic_cast<BareShell&>(*make()).start_to_exit(operand);
  if (verb == "end") {
    vms.clear();
    return 0;
  }
  if (vms.empty()) throw std::runtime_error("no VM has been restored");
  if (verb == "run") return vms.back()->run(operand);
  if (verb == "upload") return vms.back()->upload(std::stoul(operand));
  if (verb == "download") return vms.back()->download(std::stoul(operand));
  if (verb == "copy") return vms.back()->stop_and_copy();
  throw std::runtime_error("unknown request: " + verb);
}

}  // namespace
}  // namespace space::baseline

int main(int argc, char** argv) try {
  using namespace space::baseline;
  if (argc < 3) throw std::runtime_error("usage: space-baseline SNAPSHOT_FOLDER VMM [ARGUMENT...]");
  (void)std::signal(SIGPIPE, SIG_IGN);
  std::optional<Workplace> place;
  if (argv[1][0] == '-') {
    place.emplace(argv[2], argc > 3 ? argv[3] : "");
  } else {
    make_paths();
  }
  const Make make = [&]() -> std::unique_ptr<Bare> {
    if (place) return std::make_unique<BareShell>(*place);
    return std::make_unique<BareVm>(Source{argv[1], {argv + 2, argv + argc}});
  };
  std::list<std::unique_ptr<Bare>> vms;
  for (std::string verb, operand; std::cin >> verb && std::getline(std::cin, operand);)
    std::cout << answer(verb, operand, make, vms) << '\n' << std::flush;
  return 0;
} catch (const std::exception& error) {
  std::cout << error.what() << '\n';
  return 1;
}
