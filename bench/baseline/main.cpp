// Usage: space-baseline SNAPSHOT_FOLDER QEMU ARGUMENT...
//        space-baseline SNAPSHOT_FOLDER FIRECRACKER
//
// What `space bench` compares the server with. Run as root, it reads one request a line and answers each with
// the milliseconds that it took. All but `restore` and `end` act on the latest VM.
//
//   restore | run JSON_ARGV | upload BYTES | download BYTES | copy | end
#include <csignal>
#include <iostream>
#include <list>

#include "bare_vm.h"

namespace space::baseline {
namespace {

double answer(const std::string& verb, const std::string& operand, const Source& source,
              std::list<BareVm>& vms) {
  if (verb == "restore") return vms.emplace_back(source).restore();
  if (verb == "end") {
    vms.clear();
    return 0;
  }
  if (vms.empty()) throw std::runtime_error("no VM has been restored");
  if (verb == "run") return vms.back().run(operand);
  if (verb == "upload") return vms.back().upload(std::stoul(operand));
  if (verb == "download") return vms.back().download(std::stoul(operand));
  if (verb == "copy") return vms.back().stop_and_copy();
  throw std::runtime_error("unknown request: " + verb);
}

}  // namespace
}  // namespace space::baseline

int main(int argc, char** argv) try {
  using namespace space::baseline;
  if (argc < 3) throw std::runtime_error("usage: space-baseline SNAPSHOT_FOLDER VMM [ARGUMENT...]");
  (void)std::signal(SIGPIPE, SIG_IGN);
  const Source source{argv[1], {argv + 2, argv + argc}};
  make_paths();
  std::list<BareVm> vms;
  for (std::string verb, operand; std::cin >> verb && std::getline(std::cin, operand);)
    std::cout << answer(verb, operand, source, vms) << '\n' << std::flush;
  return 0;
} catch (const std::exception& error) {
  std::cout << error.what() << '\n';
  return 1;
}
