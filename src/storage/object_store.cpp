#include "storage/object_store.h"

#include <algorithm>

#include "base/limits.h"

namespace space::storage {

Result<std::unique_ptr<ObjectStore>> open_object_store(const ObjectStoreOptions& options) {
  if (options.location.starts_with(kS3Scheme)) return open_s3_store(options);
  if (options.location.empty() || options.location.contains("://")) {
    return fail(Code::invalid, "the store \"", printable(options.location),
                "\" is neither a folder nor s3://bucket/prefix");
  }
  return open_folder_store(options.location);
}

Status check_plain_name(std::string_view what, std::string_view name) {
  constexpr size_t kMaxBytes = 200;
  const auto allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '-' || c == '.';
  };
  if (!name.empty() && name.size() <= kMaxBytes && name[0] != '.' && std::ranges::all_of(name, allowed)) {
    return {};
  }
  return fail(Code::invalid, what, " \"", printable(name.substr(0, kMaxBytes)), "\" must be 1 to ", kMaxBytes,
              " letters, digits, '_', '-' or '.', and not start with '.'");
}

Status check_object_name(std::string_view name) {
  for (const std::string_view part : split(name, '/')) TRY(check_plain_name("an object name's part", part));
  return {};
}

Result<std::optional<std::string>> ObjectStore::read_mark(std::string_view name) {
  Result<std::string> mark = get(name, 0, kKiB);
  if (!mark && mark.error().code == Code::not_found) return std::nullopt;
  return TRY(std::move(mark));
}

}  // namespace space::storage
