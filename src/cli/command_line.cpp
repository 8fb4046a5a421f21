#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "cli/command.h"
#include "cli/output.h"

namespace space::cli {
namespace {

constexpr int kWrongUsage = 2;

using Count = Operand::Count;

void declare(const Command& command, CLI::App& app) {
  for (const Command& subcommand : command.subcommands) {
    declare(subcommand, *app.add_subcommand(subcommand.name, subcommand.summary)->group("Commands"));
  }
  if (!command.run) return;
  for (const Operand& operand : command.operands) {
    CLI::Option* added = app.add_option(operand.name)->description(operand.help);
    added->required(operand.count == Count::one || operand.count == Count::many);
    if (operand.count == Count::many || operand.count == Count::command)
      added->expected(-1)->allow_extra_args();
  }
  for (const Option& option : command.options) {
    const std::string names =
        concat(option.letter != 0 ? concat('-', option.letter, ',') : "", "--", option.name);
    CLI::Option* added =
        option.value.empty() ? app.add_flag(names) : app.add_option(names)->type_name(option.value);
    added->description(option.help)->take_all();
  }
  app.add_flag("--json")->description("Print the result as JSON");
}

bool takes_next_word(const Command& command, std::string_view word) {
  const auto takes_value = [&](auto matches) {
    return std::ranges::any_of(
        command.options, [&](const Option& option) { return matches(option) && !option.value.empty(); });
  };
  if (word.starts_with("--"))
    return takes_value([&](const Option& option) { return option.name == word.substr(2); });
  for (size_t at = 1; at < word.size(); ++at) {
    if (takes_value([&](const Option& option) { return option.letter == word[at]; }))
      return at + 1 == word.size();
  }
  return false;
}

// Takes a guest's command off the end. CLI11 must not see it: it would split "[a,b]" and drop "++".
std::vector<std::string> take_guest_command(const Command& command, std::vector<std::string>& words) {
  const bool has_one = !command.operands.empty() && command.operands.back().count == Count::command;
  size_t operands = 0;
  for (size_t at = 0; at < words.size(); ++at) {
    const std::string word = words[at];
    const auto here = words.begin() + static_cast<ptrdiff_t>(at);
    const bool is_option = word.size() > 1 && word[0] == '-';
    if (word == "--" && !has_one) break;
    if (word == "--" || (!is_option && has_one && ++operands == command.operands.size())) {
      std::vector<std::string> guest(word == "--" ? here + 1 : here, words.end());
      words.resize(at);
      return guest;
    }
    // CLI11 would give "--name=" the next word for a value.
    if (word.starts_with("--") && word.ends_with('=') &&
        takes_next_word(command, word.substr(0, word.size() - 1))) {
      here->pop_back();
      words.insert(here + 1, "");
    }
    if (is_option && takes_next_word(command, words[at])) ++at;
  }
  return {};
}

Arguments::Values values_of(const CLI::App& app) {
  Arguments::Values values;
  for (const CLI::Option* option : app.get_options()) values[option->get_single_name()] = option->results();
  return values;
}

int run_one(const Command& command, const std::string& path, std::vector<std::string> words) {
  const auto wrong_usage = [&](std::string_view message) {
    say(message, "\nSee '", path, " --help'.", command.advice.empty() ? "" : " ", command.advice);
    return command.failure_code.value_or(kWrongUsage);
  };
  if (!command.run && !words.empty() && !words[0].starts_with('-')) {
    const auto found = std::ranges::find(command.subcommands, words[0], &Command::name);
    if (found == command.subcommands.end())
      return wrong_usage(concat("there is no command '", words[0], "'"));
    return run_one(*found, concat(path, ' ', found->name), {words.begin() + 1, words.end()});
  }

  CLI::App app(command.summary, path);
  declare(command, app);
  app.footer(command.advice);
  if (!command.run) app.set_version_flag("--version", "space " SPACE_VERSION);
  std::vector<std::string> guest = take_guest_command(command, words);
  try {
    std::ranges::reverse(words);
    app.parse(words);
  } catch (const CLI::Success& asked) {
    return app.exit(asked);
  } catch (const CLI::ParseError& error) {
    return wrong_usage(error.what());
  }
  if (!command.run) {
    std::cerr << app.help();
    return kWrongUsage;
  }

  Arguments::Values values = values_of(app);
  if (!command.operands.empty() && command.operands.back().count == Count::command) {
    if (guest.empty()) return wrong_usage("a command to run is required");
    values[command.operands.back().name] = std::move(guest);
  }
  const Result<int> code = command.run(Arguments(std::move(values)));
  if (!code) say(code.error().message);
  return code.value_or(command.failure_code.value_or(1));
}

}  // namespace

int run_command_line(const Command& root, std::vector<std::string> words) {
  return run_one(root, root.name, std::move(words));
}

std::vector<std::string> Arguments::all(const std::string& name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? std::vector<std::string>() : found->second;
}

std::optional<std::string> Arguments::get(const std::string& name) const {
  const std::vector<std::string> given = all(name);
  if (given.empty()) return std::nullopt;
  return given.back();
}

std::optional<std::string> variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

}  // namespace space::cli
