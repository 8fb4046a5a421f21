#include "templates/image/disk.h"

#include "base/json.h"
#include "base/limits.h"
#include "templates/image/confined.h"
#include "templates/image/erofs.h"
#include "templates/image/ext4_writer.h"
#include "templates/image/layer.h"

namespace space::templates {
namespace {

constexpr const char* kFixedTime = "E2FSPROGS_FAKE_TIME=1700000000";
constexpr const char* kFixedUuid = "53706163-6570-4f72-b400-000000000001";

ConfinedProgram unpacker(std::vector<std::string> arguments, std::vector<int> descriptors) {
  arguments.emplace(arguments.begin(), kUnpackerProgramName);
  return {.argv = std::move(arguments), .program = "/proc/self/exe", .descriptors = std::move(descriptors)};
}

Result<std::string> read_block(const Fd& file, uint64_t number) {
  std::string block(kErofsBlockBytes, '\0');
  TRY(read_at(file.get(), block, number * kErofsBlockBytes));
  return block;
}

Status image_to_root(const fs::path& image, const fs::path& root) {
  const Fd disk = TRY(open_file(image, O_RDONLY));
  const Fd answer = TRY(open_file(root.parent_path(), O_RDWR | O_TMPFILE));
  const uint64_t blocks = TRY(file_size(disk.get())) / kErofsBlockBytes;
  TRY(context(run_confined(unpacker({"index", concat(blocks + 1)}, {disk.get(), answer.get()}), {}),
              "list the image's files"));
  TRY(reflink(image, root));
  const Fd made = TRY(open_file(root, O_WRONLY));
  const uint64_t answer_blocks = TRY(file_size(answer.get())) / kErofsBlockBytes;
  for (uint64_t block = 0; block < answer_blocks; ++block)
    TRY(write_at(made.get(), TRY(read_block(answer, block)),
                 block == 0 ? 0 : (blocks + block) * kErofsBlockBytes));
  return write_at(made.get(), TRY(read_block(disk, 0)), blocks * kErofsBlockBytes);
}

Status root_to_image(const fs::path& root, const Fd& changes, const fs::path& image) {
  TRY(reflink(root, image));
  const Fd disk = TRY(open_file(image, O_RDWR));
  const uint64_t blocks = first_block_of_index(TRY(read_block(disk, 0))) - 1;
  if (blocks * kErofsBlockBytes > TRY(file_size(disk.get())))
    return fail(Code::corrupt, "the guest's root is damaged");
  TRY(write_at(disk.get(), TRY(read_block(disk, blocks)), 0));
  TRY(check(::ftruncate(disk.get(), static_cast<off_t>(blocks * kErofsBlockBytes)), "size a disk"));
  return apply_layer(image, changes, limits::kMaxDiskMib * kMiB, {}, {}, LayerKind::overlay);
}

}  // namespace

runtime::ImageConverters image_converters() {
  return {.to_root = image_to_root, .to_image = root_to_image};
}

Status make_empty_disk(const fs::path& disk, const std::stop_token& stop) {
  TRY(write_file(disk, ""));
  TRY(check(::truncate(disk.c_str(), kDiskGrowthBytes), "size a disk"));
  // As the base image's, but with uninit_bg for metadata_csum. Other features would share no chunk with
  // stored images.
  const std::string features =
      "none,has_journal,ext_attr,resize_inode,dir_index,filetype,extent,flex_bg,sparse_super,large_file,"
      "huge_file,dir_nlink,extra_isize,uninit_bg";
  const std::string options =
      concat("resize=", limits::kMaxDiskMib * kMiB / kExt4BlockBytes, ",hash_seed=", kFixedUuid,
             ",lazy_itable_init=1,lazy_journal_init=1,root_owner=0:0");
  TRY(run_confined({.argv = {"mke2fs", "-q",       "-T", "default", "-b", "4096",    "-I", "256",
                             "-i",     "16384",    "-m", "0",       "-J", "size=32", "-L", "root",
                             "-U",     kFixedUuid, "-O", features,  "-E", options,   disk},
                    .variables = {kFixedTime},
                    .writable = disk},
                   stop));
  return {};
}

Status grow_disk(const fs::path& disk, uint64_t bytes, const std::stop_token& stop) {
  TRY(check(::truncate(disk.c_str(), static_cast<off_t>(bytes)), "size a disk"));
  TRY(run_confined({.argv = {"resize2fs", "-f", disk},
                    .variables = {kFixedTime, "RESIZE2FS_FORCE_LAZY_ITABLE_INIT=1"},
                    .writable = disk},
                   stop));
  return {};
}

Status apply_layer(const fs::path& disk, const Fd& layer, uint64_t max_bytes,
                   const std::function<Status()>& watch, const std::stop_token& stop, LayerKind kind) {
  const Fd image = TRY(open_file(disk, O_RDWR));
  const std::vector<int> descriptors{image.get(), layer.get()};
  const std::string answer = TRY(
      run_confined(unpacker({"make-way", concat(enum_name(kind)), concat(max_bytes)}, descriptors), stop));
  const uint64_t bytes = parse_integer<uint64_t>(answer).value_or(UINT64_MAX);
  if (bytes > max_bytes) return image_too_large(max_bytes);
  if (bytes > TRY(file_size(image.get()))) TRY(grow_disk(disk, bytes, stop));
  ConfinedProgram writer = unpacker({"write", concat(enum_name(kind))}, descriptors);
  writer.watch = watch;
  TRY(run_confined(writer, stop));
  return {};
}

Status add_folder_to_disk(const fs::path& disk, const std::string& path, const std::stop_token& stop) {
  const Fd image = TRY(open_file(disk, O_RDWR));
  TRY(run_confined(unpacker({"folder", path}, {image.get()}), stop));
  return {};
}

Status erase_deleted_from_disk(const fs::path& disk, const std::stop_token& stop) {
  const Fd image = TRY(open_file(disk, O_RDWR));
  TRY(run_confined(unpacker({"erase-deleted"}, {image.get()}), stop));
  return {};
}

}  // namespace space::templates
