#include "base/metadata.h"

#include "base/fields.h"
#include "base/limits.h"

namespace space {

Status check_metadata(const json::object& metadata) {
  TRY(check_at_most("metadata", metadata.size(), limits::kMetadataEntries, "entries"));
  size_t total = 0;
  for (const auto& entry : metadata) {
    const std::string_view name = entry.key();
    if (name.empty()) return invalid_field("metadata", "must not have an empty key");
    TRY(context(check_text("metadata", name, limits::kMetadataKeyBytes), "a key"));
    if (!entry.value().is_string() && !entry.value().is_int64() && !entry.value().is_bool()) {
      return invalid_field("metadata",
                           concat("must hold strings, whole numbers and booleans, which ", name, " is not"));
    }
    const std::string text = metadata_text(entry.value());
    TRY(context(check_text("metadata", text, limits::kMetadataValueBytes), "the value of ", name));
    total += name.size() + text.size();
  }
  return check_at_most("metadata", total, limits::kMetadataBytes, "bytes in all");
}

std::string metadata_text(const json::value& value) {
  return value.is_string() ? std::string(value.get_string()) : json::serialize(value);
}

}  // namespace space
