// The man page, from the same table of commands as the help.
#include "cli/api.h"
#include "cli/command.h"
#include "cli/option_values.h"
#include "cli/output.h"

namespace space::cli {
namespace {

constexpr std::string_view kManStart = ".TH SPACE 1 \"\" \"Spaceport " SPACE_VERSION
                                       "\""
                                       R"(
.nh
.ad l
.SH NAME
space \- run code in microVM sandboxes
.SH SYNOPSIS
.B space
.I COMMAND
.RI [ OPTIONS ]
.SH DESCRIPTION
Spaceport creates Linux microVMs, runs commands in them, and saves, rewinds and forks them with their processes.
.B space
is both its server and its client.
Commands wait until their work is done, and all take
.B \-\-json
and
.BR \-\-help .
.SH COMMANDS
)";

constexpr std::string_view kManEnd = R"(.SH EXIT STATUS
1 for a failure, and 2 for wrong usage.
.BR run ", " exec " and " shell
give their program's code, 124 after a timeout, and 125 for a failure of their own.
.SH FILES
.TP
.I /etc/spaceport/config.toml
The server's settings.
.TP
.I /var/lib/spaceport
Sandboxes, snapshots, keys and the database.
.TP
.I \(ti/.config/spaceport/connection.json
Your server and key.
.SH SEE ALSO
The manual, in
.I /usr/share/doc/spaceport
or
.IR /usr/local/share/doc/spaceport .)";

// Options that many commands have, and that the page lists once.
struct OptionSet {
  std::string title;
  std::vector<Option> options;
};

std::string roff_text(std::string_view text) {
  static const std::map<char, std::string_view> kEscapes = {
      {'\\', "\\e"}, {'-', "\\-"}, {'\'', "\\(aq"}, {'~', "\\(ti"}, {'\n', " "}};
  std::string out = "\\&";
  for (const char byte : text)
    out += kEscapes.contains(byte) ? kEscapes.at(byte) : std::string_view(&byte, 1);
  return out;
}

std::string roff_options(const std::vector<Option>& options) {
  std::string out;
  for (const Option& option : options) {
    const std::string names =
        concat(option.letter != 0 ? concat('-', option.letter, ", ") : "", "--", option.name);
    out += concat(".TP\n\\fB", roff_text(names), "\\fR \\fI", roff_text(option.value), "\\fR\n",
                  roff_text(option.help), '\n');
  }
  return out;
}

std::string roff_command(const CommandSpec& command, const std::string& path,
                         const std::vector<OptionSet>& sets) {
  std::string out;
  for (const CommandSpec& subcommand : command.subcommands)
    out += roff_command(subcommand, concat(path, ' ', subcommand.name), sets);
  if (!command.run) return out;

  std::string usage = path;
  std::string operands;
  for (const Operand& operand : command.operands) {
    usage += operand.count == Operand::Count::optional ? concat(" [", operand.name, ']')
                                                       : concat(' ', operand.name);
    if (operand.count == Operand::Count::many || operand.count == Operand::Count::command) usage += "...";
    operands += concat(".TP\n\\fI", roff_text(operand.name), "\\fR\n", roff_text(operand.help), '\n');
  }
  out += concat(".SS ", roff_text(usage), '\n', roff_text(command.summary), ".\n");
  if (!command.advice.empty()) out += concat(roff_text(command.advice), "\n.br\n");

  std::vector<Option> own = command.options;
  for (const OptionSet& set : sets) {
    std::vector<Option> rest = own;
    const size_t shared = std::erase_if(rest, [&](const Option& option) {
      return std::ranges::count(set.options, option.help, &Option::help) > 0;
    });
    if (shared != set.options.size()) continue;
    own = std::move(rest);
    out += concat("It takes the \\fB", set.title, "\\fR.\n");
  }
  return concat(out, operands, roff_options(own));
}

Status print_man_page(const Arguments& /*arguments*/) {
  const std::vector<OptionSet> sets{{"CLIENT OPTIONS", client_options()},
                                    {"SERVER SETTINGS", setting_options()}};
  std::string page = concat(kManStart, roff_command(space_command(), "space", sets));
  for (const OptionSet& set : sets) page += concat(".SH ", set.title, '\n', roff_options(set.options));
  return print_line(concat(page, kManEnd));
}

}  // namespace

CommandSpec man_page_command() {
  return {.name = "man-page",
          .summary = "Print the source of the man page",
          .options = {},
          .run = print_man_page};
}

}  // namespace space::cli
