// A jail and a VMM that are started before their snapshot is known.
#include <linux/fs.h>
#include <sys/ioctl.h>

#include "harness.h"

namespace space::conformance {
namespace {

TEST_F(Conformance, APreparedVmmRestoresALaterSnapshot) {
  as_server([](Server& server) {
    const runtime::MachineSpec spec = server.prepare(server.template_files(), Server::new_machine_id());
    std::unique_ptr<runtime::Vm> spare = must(server.runtime().prepare(spec));

    const Guest original = server.restore(server.template_files());
    original.run("echo disk > /note; sync; echo memory > /dev/shm/note");
    const runtime::SnapshotFiles later = server.capture(original);
    const Fd disk = must(open_file(spec.disk(), O_WRONLY));
    ASSERT_EQ(::ioctl(disk.get(), FICLONE, must(open_file(later.disk(), O_RDONLY)).get()), 0);
    must(spare->restore(later, std::nullopt));

    const Guest copy = server.greet(spec, std::move(spare));
    const std::string notes = "echo 3 > /proc/sys/vm/drop_caches; printf %s $(cat /note /dev/shm/note)";
    EXPECT_EQ(copy.run(notes), "diskmemory");
    EXPECT_EQ(server.restore(server.capture(copy)).run(notes), "diskmemory");
  });
}

TEST_F(Conformance, ARunningJailIsGivenNoOtherDisk) {
  as_server([](Server& server) {
    const runtime::MachineSpec spec = server.prepare(server.template_files(), Server::new_machine_id());
    must(server.runtime().prepare(spec));
    const Status added = server.launcher().add_files(spec.id, {{launcher::JailFile::disk, spec.disk()}});
    ASSERT_FALSE(added);
    EXPECT_EQ(added.error().code, Code::forbidden);
  });
}

}  // namespace
}  // namespace space::conformance
