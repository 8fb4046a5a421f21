#include "runtime/qemu/own_pages.h"

#include "base/limits.h"
#include "runtime/memory_image.h"
#include "runtime/micro_vm.h"
#include "runtime/qemu/migration_format.h"
#include "storage/extents.h"

namespace space::runtime::qemu {
namespace {

constexpr uint32_t kOwnSectionId = UINT32_MAX >> 1;
constexpr size_t kWriteBytes = 64 * kKiB;

void put_number(std::string& out, uint64_t number, int bytes) {
  while (bytes-- > 0) out += static_cast<char>(number >> (8 * bytes));
}

void put_name(std::string& out, std::string_view name) {
  put_number(out, name.size(), 1);
  out += name;
}

// All at once, so that the disk reads them side by side. Reading ahead would fetch the shared pages too.
void ask_for(int memory, const std::vector<uint64_t>& pages) {
  ::posix_fadvise(memory, 0, 0, POSIX_FADV_RANDOM);
  std::vector<Range> ranges;
  for (const uint64_t page : pages) add_page(ranges, page);
  start_reading(memory, ranges);
}

}  // namespace

Status write_devices_with_pages(const SnapshotFiles& snapshot, const std::vector<uint64_t>& pages,
                                const fs::path& into) {
  const Fd memory = TRY(open_file(snapshot.memory(), O_RDONLY));
  ask_for(memory.get(), pages);
  const std::string devices = TRY(read_file(snapshot.devices(), kDevicesBytes));
  if (!devices.starts_with(kStreamHead)) return fail(Code::corrupt, "the snapshot's devices are not QEMU's");
  const Fd file = TRY(open_file(into, O_WRONLY | O_CREAT | O_EXCL));

  std::string out(kStreamHead);
  put_number(out, std::to_underlying(Section::whole), 1);
  put_number(out, kOwnSectionId, 4);
  put_name(out, kMemoryState);
  put_number(out, 0, 4);  // Its instance.
  put_number(out, kMemoryStateVersion, 4);
  for (const uint64_t page : pages) {
    const bool is_first = page == pages.front();
    put_number(out, page | kWholePage | (is_first ? 0 : kSameBlock), 8);
    if (is_first) put_name(out, kMemoryBlock);
    out.resize(out.size() + kPageBytes);
    if (TRY(read_at(memory.get(), std::span(out).last(kPageBytes), page)) != kPageBytes)
      return fail(Code::corrupt, "the snapshot's memory ends early");
    if (out.size() < kWriteBytes) continue;
    TRY(context(write_all(file.get(), out), into));
    out.clear();
  }
  put_number(out, kEndOfSection, 8);
  put_number(out, std::to_underlying(Section::footer), 1);
  put_number(out, kOwnSectionId, 4);
  out.append(devices, kStreamHead.size());
  return context(write_all(file.get(), out), into);
}

Result<std::optional<SharedMemory>> compare_memory(const fs::path& ours, const fs::path& theirs) {
  // These are loaded before the guest runs. More are better left for it to fault in.
  constexpr uint64_t kMostOwnPages = 32 * kMiB / kPageBytes;
  const Fd our_file = TRY(open_file(ours, O_RDONLY));
  const Fd their_file = TRY(open_file(theirs, O_RDONLY));
  const uint64_t size = TRY(file_size(our_file.get()));
  if (size != TRY(file_size(their_file.get()))) return std::nullopt;
  const storage::Ranges changed = storage::changed_ranges(our_file.get(), their_file.get());
  SharedMemory shared{.file = theirs};
  for (uint64_t stretch = 0; stretch < size; stretch += kMiB) {
    if (!changed.overlaps(stretch, kMiB)) continue;
    for (uint64_t page = stretch; page < stretch + kMiB; page += kPageBytes) {
      if (changed.overlaps(page, kPageBytes)) shared.own_pages.push_back(page);
    }
    if (shared.own_pages.size() > kMostOwnPages) return std::nullopt;
  }
  return shared;
}

}  // namespace space::runtime::qemu
