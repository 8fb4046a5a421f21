// JSON takes up to fifty times its text's size once it is parsed, so that is reserved first.
#pragma once

#include "base/json.h"
#include "http/server.h"

namespace space::api {

// A generous estimate of the bytes that the parsed value, and a struct that is read from it, take.
size_t parsed_size_of(std::string_view text);

// `memory` must be empty, and is to be kept for as long as the value or what is read from it.
Result<json::value> parse_body(http::Exchange& exchange, std::string_view text, http::Shares::Part& memory);

}  // namespace space::api
