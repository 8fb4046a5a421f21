// A jail and a VMM that are started before their snapshot is known.
#include "harness.h"

namespace space::conformance {
namespace {

TEST_F(Conformance, APreparedVmmRestoresALaterSnapshot) {
  as_server([](Server& server) {
    const runtime::MachineSpec spec = server.spec_of(Server::new_machine_id());
    must(make_folder(spec.folder));
    const uint64_t bytes = is_gvisor() ? 0 : fs::file_size(server.template_files().disk());
    must(server.runtime().make_disk(spec.folder, std::nullopt, bytes));
    std::unique_ptr<runtime::Vm> spare = must(server.runtime().prepare(spec));

    const Guest original = server.restore(server.template_files());
    original.run("echo disk > /note; sync; echo memory > /dev/shm/note");
    const runtime::SnapshotFiles later = server.capture(original);
    must(server.runtime().copy_disk(later.folder, spec.folder));
    must(spare->restore(later, std::nullopt));

    const Guest copy = server.greet(spec, std::move(spare));
    const std::string notes =
        "find /proc/sys/vm -name drop_caches -exec sh -c 'echo 3 > {}' ';' ; printf %s $(cat /note "
        "/dev/shm/note)";
    EXPECT_EQ(copy.run(notes), "diskmemory");
    EXPECT_EQ(server.restore(server.capture(copy)).run(notes), "diskmemory");
  });
}

TEST_F(Conformance, ARunningJailIsGivenNoOtherDisk) {
  as_server([](Server& server) {
    const runtime::MachineSpec spec = server.prepare(server.template_files(), Server::new_machine_id());
    must(server.runtime().prepare(spec));
    const Status added =
        server.launcher().add_files(spec.id, {{launcher::JailFile::disk, server.kernel().image}});
    ASSERT_FALSE(added);
    EXPECT_EQ(added.error().code, Code::forbidden);
  });
}

}  // namespace
}  // namespace space::conformance
