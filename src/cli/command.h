// A command is plain data and a function. Only command_line.cpp knows the parser.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/environment.h"
#include "base/result.h"

namespace space::cli {

// Any option may be repeated.
struct Option {
  std::string name;   // "env" is --env.
  std::string value;  // What the help calls its value. Empty for a flag, which takes none.
  std::string help;
  char letter = 0;
};

struct Operand {
  enum class Count : uint8_t {
    one,
    optional,
    many,     // The last: one or more.
    command,  // The last: a program and its arguments, word for word, with or without "--" before them.
  };

  std::string name;
  std::string help;
  Count count = Count::one;
};

// What was typed, by the name of the option or operand.
class Arguments {
 public:
  using Values = std::map<std::string, std::vector<std::string>>;

  explicit Arguments(Values values = {}) : values_(std::move(values)) {}

  std::vector<std::string> all(const std::string& name) const;
  // The last one given.
  std::optional<std::string> get(const std::string& name) const;
  std::string text(const std::string& name) const { return get(name).value_or(""); }
  bool flag(const std::string& name) const { return get(name).value_or("false") != "false"; }
  bool json() const { return flag("json"); }

 private:
  Values values_;
};

struct Command {
  std::string name;
  std::string summary;
  std::vector<Operand> operands;
  std::vector<Option> options;  // --json and --help are added.
  // Gives the exit code. A group has `subcommands` instead.
  std::function<Result<int>(const Arguments&)> run;
  std::vector<Command> subcommands;
  // For a command that passes on another program's exit code, and must keep its own failures apart.
  std::optional<int> failure_code;
  std::string advice;  // Ends the help, and any message about wrong usage.
};

// Parses, runs, reports any error on stderr, and gives the exit code: 1 for a failure, 2 for wrong usage.
int run_command_line(const Command& root, std::vector<std::string> words);

}  // namespace space::cli
