// What all requests are made of. The rules for changing them are in messages.h.
#pragma once

#include <boost/describe.hpp>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"

namespace space::protocol {

using Environment = std::map<std::string, std::string>;

struct Nothing {};
BOOST_DESCRIBE_STRUCT(Nothing, (), ())

// Makes a struct a request.
#define SPACE_VERB(name, ReplyType)               \
  static constexpr std::string_view kVerb = name; \
  using Reply = ReplyType

}  // namespace space::protocol
