// PostgreSQL's text holds no NUL and only UTF-8, and its JSON functions refuse \u0000. Users' text may hold
// all three, so they are stored spelled out after U+FDD0, which is no character. JSON stays JSON.
#pragma once

#include <string>
#include <string_view>

namespace space::db {

std::string to_postgres_text(std::string_view bytes);
std::string from_postgres_text(std::string_view text);

}  // namespace space::db
