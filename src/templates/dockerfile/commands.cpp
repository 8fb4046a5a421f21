#include "templates/dockerfile/commands.h"

#include "base/json.h"
#include "templates/dockerfile/words.h"

namespace space::templates {
namespace {

// Only a file can be started by its "#!" line. This one is in memory, and so no part of the template.
constexpr const char* kRunAsFile =
    R"(f=/dev/shm/script.$$; printf %s "$0" >$f && chmod +x $f && $f; status=$?; rm -f $f; exit $status)";

}  // namespace

std::vector<std::string> command_of(const Instruction& instruction, const std::vector<std::string>& shell) {
  if (instruction.list) return *instruction.list;
  std::string script = instruction.arguments;
  const bool is_bare_document =
      instruction.documents.size() == 1 && without_here_documents(split_words(instruction.words)).empty();
  if (is_bare_document) {
    script = instruction.documents[0].text;
    if (script.starts_with("#!")) return {"/bin/sh", "-c", kRunAsFile, script};
  } else {
    for (const HereDocument& document : instruction.documents)
      script += concat('\n', document.text, document.name);
  }
  std::vector<std::string> command = shell;
  command.push_back(std::move(script));
  return command;
}

Result<std::pair<std::string, std::string>> cache_of(std::string_view flag) {
  std::pair<std::string, std::string> cache;
  const Word options = TRY(unquote(flag.substr(flag.find('=') + 1)));
  for (const std::string_view option : split(options.text, ',')) {
    const std::string_view name = option.substr(0, option.find('='));
    if (name == option) continue;
    if (name == "target" || name == "dst" || name == "destination")
      cache.first = option.substr(name.size() + 1);
    if (name == "id") cache.second = option.substr(name.size() + 1);
  }
  if (cache.first.empty()) return fail(Code::invalid, "--", flag, " needs a target");
  return cache;
}

Result<std::vector<std::string>> health_check_of(const Instruction& instruction,
                                                 const std::vector<std::string>& shell) {
  const std::string_view text = instruction.arguments;
  const std::string kind = to_lower(text.substr(0, text.find_first_of(" \t")));
  const std::string_view rest = trim(text.substr(kind.size()));
  if (kind == "none" && rest.empty()) return std::vector<std::string>();
  if (kind != "cmd" || rest.empty())
    return fail(Code::invalid, "HEALTHCHECK takes NONE, or CMD and a command");
  Instruction check{.arguments = std::string(rest)};
  if (auto list = decode_json<std::vector<std::string>>(rest)) check.list = std::move(*list);
  return command_of(check, shell);
}

}  // namespace space::templates
