// JSON for described structs and enums (BOOST_DESCRIBE_STRUCT, BOOST_DESCRIBE_ENUM).
//
// Reading is tolerant in the way that versioned formats need: a missing or null member keeps its default
// and an unknown one is ignored. A Duration or Timestamp is a count of milliseconds.
#pragma once

#include <boost/describe.hpp>
#include <boost/json.hpp>
#include <optional>
#include <string>

#include "base/clock.h"
#include "base/result.h"

namespace space {

namespace json = boost::json;

// Fails with invalid on malformed or too deeply nested text.
Result<json::value> parse_json(std::string_view text);

// The member at a JSON pointer, such as "/attach/url". One that is missing or of another type is empty.
const json::value* find_at(const json::value& value, std::string_view pointer);
std::string text_at(const json::value& value, std::string_view pointer);
int64_t number_at(const json::value& value, std::string_view pointer);
json::value value_at(const json::value& value, std::string_view pointer);

template <typename Enum>
std::string_view enum_name(Enum value) {
  return boost::describe::enum_to_string(value, "");
}

template <typename Enum>
std::optional<Enum> enum_from_name(std::string_view name) {
  std::optional<Enum> found;
  boost::mp11::mp_for_each<boost::describe::describe_enumerators<Enum>>([&](auto enumerator) {
    if (name == enumerator.name) found = enumerator.value;
  });
  return found;
}

namespace detail {
template <typename T>
using Members =
    boost::describe::describe_members<T, boost::describe::mod_public | boost::describe::mod_inherited>;
template <typename T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;
template <typename T>
concept RawJson = std::same_as<T, json::value> || std::same_as<T, json::object>;
template <typename T>
concept Map = requires { typename T::mapped_type; };

Failure wrong_type(std::string_view expected);
Failure inside(std::string_view member, Error error);
}  // namespace detail

// Text that is not UTF-8 is mended, so the result always parses. An empty optional member is null.
template <typename T>
json::value to_json(const T& from) {
  if constexpr (detail::RawJson<T> || std::is_arithmetic_v<T>) {
    return json::value(from);
  } else if constexpr (std::is_convertible_v<T, std::string_view>) {
    return json::value(to_valid_utf8(from));
  } else if constexpr (std::is_enum_v<T>) {
    return json::value(enum_name(from));
  } else if constexpr (std::same_as<T, Duration>) {
    return json::value(from.count());
  } else if constexpr (std::same_as<T, Timestamp>) {
    return to_json(from.time_since_epoch());
  } else if constexpr (detail::Optional<T>) {
    return from ? to_json(*from) : json::value();
  } else if constexpr (detail::Map<T>) {
    json::object object;
    for (const auto& [key, value] : from) object.emplace(to_valid_utf8(key), to_json(value));
    return object;
  } else if constexpr (requires { from.begin(); }) {
    json::array array;
    for (const auto& element : from) array.push_back(to_json(element));
    return array;
  } else {
    json::object object;
    boost::mp11::mp_for_each<detail::Members<T>>(
        [&](auto member) { object.emplace(member.name, to_json(from.*member.pointer)); });
    return object;
  }
}

// Fails with unprocessable, and names the member in the message and in the detail "field".
template <typename T>
Status read_json(const json::value& from, T& into) {
  if constexpr (std::same_as<T, json::value>) {
    into = from;
  } else if constexpr (std::same_as<T, json::object>) {
    if (!from.is_object()) return detail::wrong_type("an object");
    into = from.get_object();
  } else if constexpr (std::same_as<T, bool>) {
    if (!from.is_bool()) return detail::wrong_type("true or false");
    into = from.get_bool();
  } else if constexpr (std::is_arithmetic_v<T>) {
    json::error_code error;
    into = from.to_number<T>(error);
    if (error) return detail::wrong_type(std::is_integral_v<T> ? "a whole number in range" : "a number");
  } else if constexpr (std::same_as<T, std::string>) {
    if (!from.is_string()) return detail::wrong_type("a string");
    into = std::string_view(from.get_string());
  } else if constexpr (std::is_enum_v<T>) {
    const auto value = from.is_string() ? enum_from_name<T>(from.get_string()) : std::nullopt;
    if (!value) {
      std::vector<std::string> names;
      boost::mp11::mp_for_each<boost::describe::describe_enumerators<T>>(
          [&](auto enumerator) { names.emplace_back(enumerator.name); });
      return detail::wrong_type(concat("one of ", join(names, ", ")));
    }
    into = *value;
  } else if constexpr (std::same_as<T, Duration> || std::same_as<T, Timestamp>) {
    int64_t milliseconds = 0;
    TRY(read_json(from, milliseconds));
    into = T(Duration(milliseconds));
  } else if constexpr (detail::Optional<T>) {
    if (!from.is_null()) return read_json(from, into.emplace(typename T::value_type()));
    into.reset();
  } else if constexpr (detail::Map<T>) {
    if (!from.is_object()) return detail::wrong_type("an object");
    into.clear();
    for (const auto& member : from.get_object()) {
      Status read = read_json(member.value(), into[member.key()]);
      if (!read) return detail::inside(member.key(), std::move(read.error()));
    }
  } else if constexpr (requires { into.emplace_back(); }) {
    if (!from.is_array()) return detail::wrong_type("an array");
    into.clear();
    for (const json::value& element : from.get_array()) {
      Status read = read_json(element, into.emplace_back());
      if (!read) return detail::inside(concat(into.size() - 1), std::move(read.error()));
    }
  } else {
    if (!from.is_object()) return detail::wrong_type("an object");
    Status status;
    boost::mp11::mp_for_each<detail::Members<T>>([&](auto member) {
      const json::value* value = from.get_object().if_contains(member.name);
      if (!status || value == nullptr || value->is_null()) return;
      status = read_json(*value, into.*member.pointer);
      if (!status) status = detail::inside(member.name, std::move(status.error()));
    });
    return status;
  }
  return {};
}

template <typename T>
Result<T> from_json(const json::value& from) {
  T value = T();
  TRY(read_json(from, value));
  return value;
}

template <typename T>
std::string encode_json(const T& from) {
  return json::serialize(to_json(from));
}

template <typename T>
Result<T> decode_json(std::string_view text) {
  return from_json<T>(TRY(parse_json(text)));
}

// JSON for documents in which a misspelt field would open more than its author meant.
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
