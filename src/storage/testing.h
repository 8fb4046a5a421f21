// What the tests of storage and keys share.
#pragma once

#include <future>
#include <map>
#include <random>

#include "base/digest.h"
#include "base/limits.h"
#include "base/testing.h"
#include "storage/chunk.h"
#include "storage/snapshot_store.h"

namespace space::testing {

inline std::string noise(uint64_t seed, size_t size) {
  std::mt19937_64 random(seed);
  std::string bytes(size, '\0');
  for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
    const uint64_t word = random();
    std::memcpy(&bytes[at], &word, std::min(sizeof word, size - at));
  }
  return bytes;
}

// Makes the file and its folder if they are missing.
inline void patch(const fs::path& path, uint64_t offset, std::string_view bytes) {
  must(make_folder(path.parent_path()));
  must(write_at(must(open_file(path, O_WRONLY | O_CREAT)).get(), bytes, offset));
}

// Equal for two folders if and only if their files read the same. It skips holes, so files may be huge.
inline std::string fingerprint(const fs::path& folder) {
  static const std::string zeros(4 * kKiB, '\0');
  std::string summary;
  for (const std::string& name : must(list_folder(folder))) {
    const Fd file = must(open_file(folder / name, O_RDONLY));
    std::string content;
    for (off_t at = 0; (at = ::lseek(file.get(), at, SEEK_DATA)) >= 0; at += std::ssize(zeros)) {
      std::string page = zeros;
      must(read_at(file.get(), page, at));
      if (page != zeros) content += concat(at, ':', page);
    }
    summary += concat(name, ' ', must(file_size(file.get())), ' ', to_hex(sha256(content)), '\n');
  }
  return summary;
}

// The fingerprint of a snapshot as `store` restores it, or the error.
inline std::string restored(storage::SnapshotStore& store, std::string_view id) {
  const TempFolder folder;
  const Status got = store.get(id, folder.path());
  return got ? fingerprint(folder.path()) : got.error().message;
}

class FixedKeys final : public storage::KeyRing {
 public:
  Result<storage::DataKey> current(std::string_view domain) override { return find(domain, current_id); }
  Result<storage::DataKey> find(std::string_view domain, std::string_view key_id) override {
    if (domain == revoked) return fail(Code::forbidden, "the key of ", domain, " is revoked");
    return storage::DataKey{.id = std::string(key_id),
                            .secret = storage::Secret(sha256(concat(domain, key_id)))};
  }

  std::string current_id = "1";
  std::string revoked;
};

class MemoryStore final : public storage::ObjectStore {
 public:
  Status put(std::string_view name, std::string_view bytes) override {
    return call([&] { objects[std::string(name)] = bytes; });
  }

  Status create(std::string_view name, std::string_view bytes) override {
    bool made = false;
    TRY(call([&] { made = objects.emplace(name, bytes).second; }));
    return made ? Status() : fail(Code::already_exists, name, " exists");
  }

  Result<std::string> get(std::string_view name, uint64_t offset, size_t length) override {
    Result<std::string> bytes = fail(Code::not_found, name, " is not there");
    TRY(call([&] {
      const auto found = objects.find(std::string(name));
      if (found == objects.end()) return;
      bytes = found->second.substr(std::min(offset, found->second.size()), length);
      read_bytes += bytes->size();
    }));
    return bytes;
  }

  Status remove(std::string_view name) override {
    return call([&] { objects.erase(std::string(name)); });
  }

  Result<std::vector<storage::ObjectInfo>> list(std::string_view folder) override {
    std::vector<storage::ObjectInfo> found;
    TRY(call([&] {
      for (const auto& [name, bytes] : objects) {
        if (name.starts_with(concat(folder, '/'))) found.push_back({.name = name, .size = bytes.size()});
      }
    }));
    return found;
  }

  Status tidy() override { return {}; }
  size_t requests_at_once() const override { return width; }

  uint64_t stored_bytes() const {
    uint64_t total = 0;
    for (const auto& [name, bytes] : objects) total += bytes.size();
    return total;
  }

  std::map<std::string, std::string> objects;
  size_t width = 1;  // So that the steps come in one order.
  uint64_t calls = 0;
  uint64_t read_bytes = 0;
  // Runs before and after each call takes effect, and may fail it.
  std::function<Status()> at_step = [] { return Status(); };

 private:
  Status call(const std::function<void()>& effect) {
    TRY(at_step());
    {
      const std::scoped_lock lock(mutex_);
      ++calls;
      effect();
    }
    return at_step();
  }

  std::mutex mutex_;
};

// A snapshot store in memory, and a folder to save.
struct Bench {
  Bench() { restart(); }

  void restart() { store = std::make_unique<storage::SnapshotStore>(objects, keys); }

  Result<storage::PutReport> put(const std::string& id, const std::string& parent = "",
                                 const std::string& domain = "tenant") {
    storage::PutRequest request{.id = id, .domain = domain, .folder = work, .metadata = "about " + id};
    if (!parent.empty()) request.parent = storage::Relative{.id = parent};
    saved[id] = fingerprint(work);
    return store->put(request);
  }

  void remove(const std::string& id) {
    must(store->remove(id));
    saved.erase(id);
  }

  void expect_all_restore() {
    for (const auto& [id, content] : saved) EXPECT_EQ(restored(*store, id), content) << id;
  }

  TempFolder temp;
  fs::path work = temp.path() / "work";
  MemoryStore objects;
  FixedKeys keys;
  std::unique_ptr<storage::SnapshotStore> store;
  std::map<std::string, std::string> saved;  // Fingerprints by id.
};

}  // namespace space::testing
