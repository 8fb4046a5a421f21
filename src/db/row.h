// What goes into a statement, and what comes out of it.
#pragma once

#include <optional>
#include <tuple>
#include <variant>
#include <vector>

#include "base/json.h"

namespace space::db {

// A parameter of a statement. Values never become part of its text.
struct Value {
  // NOLINTBEGIN(google-explicit-constructor)
  Value(std::integral auto number) : held(static_cast<int64_t>(number)) {}
  Value(Timestamp time) : held(time.time_since_epoch().count()) {}
  Value(const std::optional<Timestamp>& time) {
    if (time) held = time->time_since_epoch().count();
  }
  Value(std::string text) : held(std::move(text)) {}
  Value(std::string_view text) : held(std::string(text)) {}
  Value(const std::optional<std::string>& text) {
    if (text) held = *text;
  }
  // NOLINTEND(google-explicit-constructor)

  std::variant<std::monostate, int64_t, std::string> held;
};

// NULL for empty text, which keeps the row out of a partial index.
inline Value or_null(const std::string& text) {
  return text.empty() ? std::nullopt : std::optional(text);
}

// The parameters of a statement that is put together piece by piece.
struct Parameters {
  // Gives the text that stands for it.
  std::string add(Value value) {
    values.push_back(std::move(value));
    return concat('$', values.size());
  }

  std::vector<Value> values;
};

// As the engines give them: each column as text, or NULL.
using Cell = std::optional<std::string>;
using Row = std::vector<Cell>;

// NULL fits only an optional. A type that is no number, time or text is stored as JSON.
template <typename T>
Status read_cell(Cell& cell, T& into) {
  if constexpr (detail::Optional<T>) {
    return cell ? read_cell(cell, into.emplace(typename T::value_type())) : Status();
  } else if (!cell) {
    return fail(Code::corrupt, "a column is NULL");
  } else if constexpr (std::same_as<T, std::string>) {
    into = std::move(*cell);
  } else if constexpr (std::same_as<T, bool>) {
    into = *cell == "1" || *cell == "t";
  } else {
    into = TRY(decode_json<T>(*cell));
  }
  return {};
}

template <typename... Columns>
Result<std::tuple<Columns...>> read_row(Row& row) {
  if (row.size() != sizeof...(Columns)) return fail(Code::internal, "database: a row has other columns");
  std::tuple<Columns...> typed;
  Status read;
  auto cell = row.begin();
  std::apply([&](auto&... into) { (void)((read = read_cell(*cell++, into)) && ...); }, typed);
  if (!read) return fail(Code::corrupt, "a row of the database cannot be read: ", read.error().message);
  return typed;
}

}  // namespace space::db
