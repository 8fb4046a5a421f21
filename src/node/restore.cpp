#include "node/restore.h"

#include "base/log.h"
#include "node/warm_pools.h"
#include "storage/extents.h"
#include "vmm/memory_image.h"

namespace space::node {
namespace {

// These are loaded before the guest runs. More are better left for it to fault in.
constexpr uint64_t kMostOwnPages = 32 * kMiB / vmm::kPageBytes;

// Empty if it has none in the pool.
Result<std::optional<fs::path>> memory_of_template(const Services& services, const SnapshotRecord& snapshot) {
  SnapshotRef older = services.snapshots.find(snapshot.parent_id);
  while (older && older->record().cause != SnapshotCause::of_template)
    older = services.snapshots.find(older->record().parent_id);
  if (!older || !older->record().fingerprint || !services.snapshots.is_in_pool(older->id()))
    return std::nullopt;
  return TRY(services.snapshots.files(older)).memory();
}

// Empty if too little is shared.
Result<std::optional<vmm::SharedMemory>> find_shared_memory(const Services& services,
                                                            const SnapshotRecord& snapshot,
                                                            const vmm::SnapshotFiles& files) {
  const std::optional<fs::path> path = TRY(memory_of_template(services, snapshot));
  if (!path) return std::nullopt;
  const Fd ours = TRY(open_file(files.memory(), O_RDONLY));
  const Fd theirs = TRY(open_file(*path, O_RDONLY));
  const uint64_t size = TRY(file_size(ours.get()));
  if (size != TRY(file_size(theirs.get()))) return std::nullopt;
  const storage::Ranges changed = storage::changed_ranges(ours.get(), theirs.get());
  vmm::SharedMemory shared{.file = *path};
  for (uint64_t stretch = 0; stretch < size; stretch += kMiB) {
    if (!changed.overlaps(stretch, kMiB)) continue;
    for (uint64_t page = stretch; page < stretch + kMiB; page += vmm::kPageBytes) {
      if (changed.overlaps(page, vmm::kPageBytes)) shared.own_pages.push_back(page);
    }
    if (shared.own_pages.size() > kMostOwnPages) return std::nullopt;
  }
  return shared;
}

void drop_from_page_cache(const vmm::SnapshotFiles& files) {
  for (const fs::path& path : {files.memory(), files.devices(), files.disk()}) {
    if (const Result<Fd> file = open_file(path, O_RDONLY))
      ::posix_fadvise(file->get(), 0, 0, POSIX_FADV_DONTNEED);
  }
}

}  // namespace

Result<MachinePtr> restore_machine(const Services& services, const SnapshotRecord& snapshot,
                                   const vmm::SnapshotFiles& files, const Capacity::Reservation& reservation,
                                   Restoring restoring) {
  const Resources& resources = snapshot.origin.resources;
  std::optional<vmm::SharedMemory> shared;
  if (restoring == Restoring::same_sandbox && services.machines.runtime().can_share_memory())
    shared = find_shared_memory(services, snapshot, files).value_or(std::nullopt);

  if (MachinePtr slot = services.warm_pools.take_spare(resources); slot || shared) {
    const Status restored = [&]() -> Status {
      if (!slot) slot = TRY(services.machines.make_slot(resources));
      return slot->restore(files, shared);
    }();
    if (restored) {
      slot->hold(reservation);
      // Only a wake reads a suspend's files, and this one is done with them.
      if (shared && snapshot.cause == SnapshotCause::suspend)
        log::if_failed(services.tasks.spawn([files] { drop_from_page_cache(files); }), snapshot.id);
      return slot;
    }
    // Its VMM may have died as it waited.
    log::if_failed(restored, "restore ", snapshot.id, " into a spare slot");
  }
  return services.machines.restore(files, resources, reservation);
}

}  // namespace space::node
