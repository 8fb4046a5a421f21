#include "base/strict_json.h"

namespace space {

json::value without_nulls(json::value value) {
  if (json::array* array = value.if_array()) {
    for (json::value& element : *array) element = without_nulls(std::move(element));
  }
  if (!value.is_object()) return value;
  json::object kept;
  for (auto& member : value.get_object()) {
    if (!member.value().is_null()) kept.emplace(member.key(), without_nulls(std::move(member.value())));
  }
  return kept;
}

}  // namespace space
