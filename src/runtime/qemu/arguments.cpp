#include "runtime/qemu/arguments.h"

#include "base/limits.h"
#include "protocol/network.h"
#include "runtime/host.h"

namespace space::runtime::qemu {
namespace {

using launcher::jail_path;
using launcher::JailFile;

class Arguments {
 public:
  template <typename... Parts>
  void add(std::string_view option, const Parts&... value) {
    words_.emplace_back(option);
    if constexpr (sizeof...(value) > 0) words_.push_back(concat(value...));
  }
  std::vector<std::string> take() { return std::move(words_); }

 private:
  std::vector<std::string> words_;
};

void add_link(Arguments& arguments, const protocol::Link& link, int tap) {
  arguments.add("-netdev", "tap,id=", link.tap, ",fd=", tap);
  arguments.add("-device", "virtio-net-device,netdev=", link.tap, ",mac=", mac_text(link.guest_mac));
}

Arguments common_arguments(const Hardware& hardware) {
  Arguments arguments;
  arguments.add("-nodefaults");
  arguments.add("-no-user-config");
  arguments.add("-no-reboot");
  arguments.add("-display", "none");
  arguments.add("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny");
  arguments.add("-L", launcher::kFirmwareFolder);
  arguments.add("-machine", "microvm,pic=off,pit=off,rtc=on,mem-merge=off,suppress-vmdesc=on");
  if (hardware.isolation == Isolation::hardware) {
    arguments.add("-accel", "kvm");
    arguments.add("-cpu", "host,vmx=off,svm=off");
  } else {
    arguments.add("-accel", "tcg,tb-size=64");
    // With the last two a guest copies memory by `rep movsb`, which is emulated a byte at a time.
    arguments.add("-cpu", "max,la57=off,erms=off,fsrm=off");
  }
  arguments.add("-smp", hardware.size.vcpus);
  arguments.add("-m", hardware.size.memory_mib, 'M');
  arguments.add("-global", "virtio-mmio.force-legacy=false");
  // Device state that is saved alone has no such section.
  arguments.add("-global", "migration.send-configuration=off");
  // No switch has to learn where a restored guest is. But with 0 rounds QEMU frees the timer of a link that
  // can announce itself, and then crashes when the guest resets that link, as each reboot and power-off does.
  arguments.add("-global", "migration.announce-rounds=1");

  arguments.add("-chardev", "stdio,id=console,signal=off");
  arguments.add("-serial", "chardev:console");
  arguments.add("-chardev", "socket,id=monitor,server=on,wait=off,fd=", launcher::kFirstInheritedDescriptor);
  arguments.add("-mon", "monitor,mode=control");

  // A write that finds no room stops the guest, and is made again when it runs on.
  const RateLimits& limits = hardware.rate_limits;
  arguments.add(
      "-drive", "id=disk,if=none,format=raw,file=", jail_path(JailFile::disk),
      ",file.locking=off,file.drop-cache=off,aio=threads,cache=writeback,discard=unmap,werror=enospc,"
      "rerror=report",
      ",throttling.bps-total=", limits.disk_mib * kMiB, ",throttling.iops-total=", limits.disk_operations);
  arguments.add("-device", "virtio-blk-device,drive=disk");
  add_link(arguments, protocol::kWorkloadLink, launcher::kWorkloadTapDescriptor);
  add_link(arguments, protocol::kAgentLink, launcher::kAgentTapDescriptor);
  arguments.add("-device", "virtio-rng-device");
  return arguments;
}

}  // namespace

std::vector<std::string> boot_arguments(const Hardware& hardware, uint64_t tsc_khz) {
  Arguments arguments = common_arguments(hardware);
  arguments.add("-machine", "memory-backend=memory");
  arguments.add("-object", "memory-backend-ram,id=memory,size=", hardware.size.memory_mib, 'M');
  // So that its restored copies spend no time on announcing themselves.
  arguments.add("-global", "virtio-net-device.guest_announce=off");
  arguments.add("-kernel", jail_path(JailFile::kernel));
  arguments.add("-initrd", jail_path(JailFile::initramfs));
  // An emulated processor does not speculate.
  const bool emulated = hardware.isolation == Isolation::emulated;
  arguments.add("-append", kKernelArguments, " reboot=t",
                emulated ? concat(" mitigations=off tsc_early_khz=", tsc_khz) : "");
  return arguments.take();
}

std::vector<std::string> restore_arguments(const Hardware& hardware) {
  Arguments arguments = common_arguments(hardware);
  arguments.add("-machine", "memory-backend=memory");
  arguments.add("-object",
                "memory-backend-file,id=memory,share=off,readonly=on,rom=off,size=", hardware.size.memory_mib,
                "M,mem-path=", jail_path(JailFile::memory));
  arguments.add("-incoming", "file:", jail_path(JailFile::devices));
  return arguments.take();
}

std::vector<std::string> spare_arguments(const Hardware& hardware) {
  Arguments arguments = common_arguments(hardware);
  arguments.add("-preconfig");
  arguments.add("-incoming", "defer");
  return arguments.take();
}

}  // namespace space::runtime::qemu
