// JSON for documents in which a misspelt field would open more than its author meant.
#pragma once

#include "base/json.h"

namespace space {

// Fails on the first member, at any depth, that `T` does not have.
template <typename T>
Status check_known_fields(const json::value& from) {
  if constexpr (detail::Optional<T>) {
    return check_known_fields<typename T::value_type>(from);
  } else if constexpr (requires(T list) { list.emplace_back(); }) {
    for (size_t i = 0; from.is_array() && i < from.get_array().size(); ++i) {
      Status known = check_known_fields<typename T::value_type>(from.get_array()[i]);
      if (!known) return detail::inside(concat(i), std::move(known.error()));
    }
  } else if constexpr (boost::describe::has_describe_members<T>::value) {
    if (!from.is_object()) return {};
    for (const auto& field : from.get_object()) {
      Status known = fail(Code::unprocessable, "unknown field");
      boost::mp11::mp_for_each<detail::Members<T>>([&](auto member) {
        using Member = std::remove_cvref_t<decltype(std::declval<T>().*member.pointer)>;
        if (field.key() == member.name) known = check_known_fields<Member>(field.value());
      });
      if (!known) return detail::inside(field.key(), std::move(known.error()));
    }
  }
  return {};
}

template <typename T>
Result<T> from_strict_json(const json::value& from) {
  TRY(check_known_fields<T>(from));
  return from_json<T>(from);
}

// Without the members that are null.
json::value without_nulls(json::value value);

}  // namespace space
