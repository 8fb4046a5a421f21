// The Model Context Protocol on stdin and stdout, for a server that has only tools.
#pragma once

#include <functional>
#include <stop_token>

#include "base/json.h"

namespace space::cli::mcp {

struct Parameter {
  enum class Type : uint8_t { string, integer };
  BOOST_DESCRIBE_NESTED_ENUM(Type, string, integer)
  enum class Need : uint8_t { required, optional };

  std::string name;
  std::string description;
  Need need = Need::required;
  Type type = Type::string;  // An integer is never negative.
};

struct Tool {
  enum class Effect : uint8_t { reads, adds, destroys };

  std::string name;
  std::string description;
  std::vector<Parameter> parameters;
  Effect effect = Effect::destroys;
  // Each call has its own thread, and arguments that fit the parameters. The model is shown any error.
  std::function<Result<json::object>(const json::value& arguments, const std::stop_token& cancelled)> call;
};

// Returns once stdin has ended and every call has been answered. Those that go on after that are cancelled.
Status serve(const std::vector<Tool>& tools, std::string_view instructions);

}  // namespace space::cli::mcp
