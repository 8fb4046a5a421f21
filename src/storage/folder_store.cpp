#include "storage/object_store.h"

#include <algorithm>
#include <mutex>
#include <set>

#include "base/ids.h"
#include "base/limits.h"
#include "base/undo.h"
#include "storage/bulk_io.h"

namespace space::storage {
namespace {

// No object's name starts with a dot.
constexpr std::string_view kDrafts = ".drafts";
constexpr std::string_view kReserve = ".reserve";
// A collection has at most two new packs before it can remove old ones.
constexpr off_t kReserveBytes = 32 * kMiB;

// As much of it as the disk has.
void keep_reserve(const fs::path& root) {
  if (const Result<Fd> file = open_file(root / kReserve, O_WRONLY | O_CREAT))
    ::fallocate(file->get(), FALLOC_FL_KEEP_SIZE, 0, kReserveBytes);
}

class FolderStore final : public ObjectStore {
 public:
  explicit FolderStore(fs::path root) : root_(std::move(root)) {}

  Status put(std::string_view name, std::string_view bytes) override {
    return context(publish(name, bytes, rename_path), "store ", name);
  }

  Status create(std::string_view name, std::string_view bytes) override {
    const auto link = [](const fs::path& from, const fs::path& to) {
      return check(::link(from.c_str(), to.c_str()), "create ", to);
    };
    return context(publish(name, bytes, link), "store ", name);
  }

  Result<std::string> get(std::string_view name, uint64_t offset, size_t length) override {
    TRY(check_object_name(name));
    const Fd file = TRY(open_file(root_ / name, O_RDONLY));
    const uint64_t size = TRY(file_size(file.get()));
    return context(read_bulk(file.get(), offset, std::min(length, size - std::min(size, offset))),
                   root_ / name);
  }

  Status remove(std::string_view name) override {
    TRY(check_object_name(name));
    const fs::path path = root_ / name;
    if (::unlink(path.c_str()) < 0) return errno == ENOENT ? Status() : fail_errno("remove ", path);
    return sync_path(path.parent_path());
  }

  Result<std::vector<ObjectInfo>> list(std::string_view folder) override {
    TRY(check_object_name(folder));
    std::vector<ObjectInfo> found;
    std::error_code error;
    fs::recursive_directory_iterator entry(root_ / folder, fs::directory_options::follow_directory_symlink,
                                           error);
    if (error == std::errc::no_such_file_or_directory && path_exists(root_)) return found;
    for (; !error && entry != fs::end(entry); entry.increment(error)) {
      std::string name = entry->path().lexically_relative(root_);
      if (!check_object_name(name) || entry->is_directory(error)) continue;
      const uint64_t size = entry->file_size(error);
      if (error == std::errc::no_such_file_or_directory) {
        error.clear();  // It was removed meanwhile.
        continue;
      }
      if (error) break;
      found.push_back({.name = std::move(name), .size = size});
    }
    if (error) return os_failure(error.value(), concat("list ", root_ / folder));
    std::ranges::sort(found, {}, &ObjectInfo::name);
    return found;
  }

  Status tidy() override {
    for (const std::string& draft : TRY(list_folder(root_ / kDrafts))) {
      const std::scoped_lock lock(mutex_);
      if (!writing_.contains(draft)) TRY(remove_tree(root_ / kDrafts / draft));
    }
    keep_reserve(root_);
    return {};
  }

  void spend_reserve() override {
    // Some file systems free blocks only once that is on disk.
    if (const Result<Fd> emptied = open_file(root_ / kReserve, O_WRONLY | O_TRUNC)) ::fsync(emptied->get());
  }

 private:
  Status publish(std::string_view name, std::string_view bytes,
                 Status (*place)(const fs::path&, const fs::path&)) {
    TRY(check_object_name(name));
    const std::string draft = new_id("");
    const fs::path draft_path = root_ / kDrafts / draft;
    {
      const std::scoped_lock lock(mutex_);
      writing_.insert(draft);
    }
    const Undo forget([&] {
      ::unlink(draft_path.c_str());
      const std::scoped_lock lock(mutex_);
      writing_.erase(draft);
    });
    const Fd file = TRY(open_file(draft_path, O_WRONLY | O_CREAT | O_EXCL));
    TRY(context(write_bulk(file.get(), bytes), root_));
    TRY(check(::fsync(file.get()), "sync ", draft_path));

    fs::path path = root_ / name;
    TRY(make_folder(path.parent_path()));
    TRY(place(draft_path, path));
    // Any of the folders on the way may be new, made by another thread that has not synced it yet.
    for (size_t depth = split(name, '/').size(); depth > 0; --depth) {
      path = path.parent_path();
      TRY(sync_path(path));
    }
    return {};
  }

  const fs::path root_;
  std::mutex mutex_;
  std::set<std::string> writing_;
};

}  // namespace

Result<std::unique_ptr<ObjectStore>> open_folder_store(const fs::path& root) {
  TRY(make_folder(root / kDrafts));
  std::error_code error;
  const fs::path real = fs::canonical(root, error);
  if (error) return os_failure(error.value(), concat("open ", root));
  keep_reserve(real);
  TRY(sync_path(real));
  return std::make_unique<FolderStore>(real);
}

}  // namespace space::storage
