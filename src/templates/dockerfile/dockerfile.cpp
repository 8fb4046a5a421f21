#include "templates/dockerfile/dockerfile.h"

#include "base/limits.h"
#include "templates/build/e2b_base.h"
#include "templates/dockerfile/stages.h"
#include "templates/dockerfile/syntax.h"

namespace space::templates {
namespace {

constexpr size_t kLabelBytes = 100;
constexpr std::string_view kPlatform = "linux/amd64";

std::string label_of(const Instruction& instruction) {
  std::string text = instruction.keyword;
  for (const std::string& flag : instruction.flags) text += concat(" --", flag);
  for (const std::string& word : split_words(instruction.arguments)) text += concat(' ', word);
  if (text.size() > kLabelBytes) text = concat(text.substr(0, text.rfind(' ', kLabelBytes)), " ...");
  return concat("line ", instruction.line, ": ", text);
}

// "name=value" as its two parts.
std::pair<std::string, std::optional<std::string>> split_at_equals(std::string_view text) {
  const size_t equals = text.find('=');
  if (equals == std::string_view::npos) return {std::string(text), std::nullopt};
  return {std::string(text.substr(0, equals)), std::string(text.substr(equals + 1))};
}

Failure unsupported_flag(const Instruction& instruction, std::string_view flag) {
  return fail(Code::invalid, instruction.keyword, " --", flag, " is not supported");
}

class DockerfileReader {
 public:
  explicit DockerfileReader(const DockerfileOptions& options) : options_(options) {
    for (const std::string_view side : {"BUILD", "TARGET"}) {
      for (const auto& [name, value] : std::map<std::string_view, std::string_view>{
               {"PLATFORM", kPlatform}, {"OS", "linux"}, {"ARCH", "amd64"}, {"VARIANT", ""}}) {
        globals_.set_arg(concat(side, name), std::string(value), std::string(value));
      }
    }
  }

  Result<Dockerfile> read(const std::vector<Instruction>& instructions) {
    for (const Instruction& instruction : instructions) {
      label_ = label_of(instruction);
      line_ = instruction.line;
      TRY(context(read_one(instruction), "line ", line_));
    }
    if (!stage_.is_written) return fail(Code::invalid, "there is no FROM instruction");
    Dockerfile file = TRY(std::move(earlier_).finish(std::move(stage_), options_.target));
    for (const auto& [name, value] : options_.arguments) {
      if (!declared_.contains(name)) file.notes.push_back(concat("no ARG takes the argument ", name));
    }
    return file;
  }

 private:
  Status read_one(const Instruction& instruction) {
    using Handler = Status (DockerfileReader::*)(const Instruction&);
    static const std::map<std::string_view, Handler> kHandlers{{"ADD", &DockerfileReader::copy},
                                                               {"ARG", &DockerfileReader::arg},
                                                               {"CMD", &DockerfileReader::start},
                                                               {"COPY", &DockerfileReader::copy},
                                                               {"ENTRYPOINT", &DockerfileReader::start},
                                                               {"ENV", &DockerfileReader::env},
                                                               {"EXPOSE", &DockerfileReader::metadata},
                                                               {"FROM", &DockerfileReader::from},
                                                               {"HEALTHCHECK", &DockerfileReader::health},
                                                               {"LABEL", &DockerfileReader::metadata},
                                                               {"MAINTAINER", &DockerfileReader::metadata},
                                                               {"RUN", &DockerfileReader::run},
                                                               {"SHELL", &DockerfileReader::shell},
                                                               {"STOPSIGNAL", &DockerfileReader::metadata},
                                                               {"USER", &DockerfileReader::user},
                                                               {"VOLUME", &DockerfileReader::metadata},
                                                               {"WORKDIR", &DockerfileReader::workdir}};
    static const std::set<std::string_view> kTakeFlags{"ADD", "COPY", "FROM", "HEALTHCHECK", "RUN"};
    const std::string& keyword = instruction.keyword;
    if (keyword == "ONBUILD") return fail(Code::invalid, "ONBUILD is not supported");
    const auto handler = kHandlers.find(keyword);
    if (handler == kHandlers.end())
      return fail(Code::invalid, "there is no instruction '", printable(keyword.substr(0, kLabelBytes)), "'");
    if (!stage_.is_written && keyword != "FROM" && keyword != "ARG")
      return fail(Code::invalid, "only ARG may come before the first FROM");
    if (instruction.arguments.empty()) return fail(Code::invalid, keyword, " needs arguments");
    if (!instruction.flags.empty() && !kTakeFlags.contains(keyword))
      return unsupported_flag(instruction, instruction.flags[0]);
    return (this->*handler->second)(instruction);
  }

  Status spend(size_t bytes) {
    expanded_bytes_ += bytes;
    if (expanded_bytes_ <= limits::kExpandedDockerfileBytes) return {};
    return fail(Code::invalid, "variables may expand to ", limits::kExpandedDockerfileBytes, " bytes in all");
  }

  Result<std::optional<std::string>> value_of(const Word& word) {
    std::optional<std::string> value = TRY(stage_.scope.value_of(word));
    TRY(spend(value ? value->size() : 0));
    return value;
  }

  // For what must be known before the build starts.
  Result<std::string> known_value(std::string_view written) {
    std::optional<std::string> value = TRY(value_of(TRY(unquote(written))));
    if (value) return std::move(*value);
    return fail(Code::invalid, "'", written, "' may use only variables that this stage sets with ARG or ENV");
  }

  void add_step(BuildStep step) {
    step.label = label_;
    stage_.built.steps.push_back(std::move(step));
  }

  void note(std::string_view text) { stage_.notes.push_back(concat("line ", line_, ": ", text)); }

  Status check_platform(const Instruction& instruction) const {
    for (const std::string& flag : instruction.flags) {
      const auto [name, value] = split_at_equals(flag);
      if (name != "platform" || !value) return unsupported_flag(instruction, flag);
      const std::string platform = TRY(globals_.expand(TRY(unquote(*value))));
      if (!platform.empty() && platform != "amd64" && !platform.starts_with(kPlatform) &&
          platform != "linux/x86_64")
        return fail(Code::invalid, "sandboxes run ", kPlatform, ", not ", platform);
    }
    return {};
  }

  Status from(const Instruction& instruction) {
    const std::vector<std::string> words = split_words(instruction.words);
    if (words.size() != 1 && (words.size() != 3 || to_lower(words[1]) != "as"))
      return fail(Code::invalid, "FROM takes an image or a template, and then only AS NAME");
    TRY(check_platform(instruction));
    const std::string reference = TRY(globals_.expand(TRY(unquote(words[0]))));
    if (reference.empty()) return fail(Code::invalid, "'", words[0], "' is empty: give its ARG a value");
    if (stage_.is_written) TRY(earlier_.add(std::exchange(stage_, {})));

    if (const std::optional<uint32_t> parent = earlier_.find(reference)) {
      stage_ = earlier_.continuation_of(*parent, label_);
    } else {
      stage_.built.from = base_named(reference, label_);
      // The builder takes built-in templates for E2B's images, which are root's.
      if (e2b_image_name(reference)) add_step({.kind = StepKind::user, .user = "root"});
      take_proxy_arguments();
    }
    if (!stage_.scope.arg_texts().empty())
      add_step({.kind = StepKind::arg, .variables = stage_.scope.arg_texts()});
    stage_.is_written = true;
    stage_.name = words.size() == 3 ? to_lower(words[2]) : "";
    if (earlier_.find(stage_.name)) return fail(Code::invalid, "two stages are named '", stage_.name, "'");
    return {};
  }

  // These need no ARG.
  void take_proxy_arguments() {
    static const std::set<std::string_view> kNames{"http_proxy", "https_proxy", "ftp_proxy", "all_proxy",
                                                   "no_proxy"};
    for (const auto& [name, value] : options_.arguments) {
      if (!kNames.contains(to_lower(name))) continue;
      declared_.insert(name);
      stage_.scope.set_arg(name, value, escape_variables(value));
    }
  }

  Status arg(const Instruction& instruction) {
    for (const std::string& word : split_words(instruction.words)) {
      const auto [name, written] = split_at_equals(word);
      if (name.empty())
        return fail(Code::invalid, "ARG takes NAME or NAME=VALUE, with no spaces around the =");
      declared_.insert(name);
      const Word fallback = TRY(unquote(written.value_or("")));
      std::optional<std::string> value;
      if (const auto given = options_.arguments.find(name); given != options_.arguments.end()) {
        value = given->second;
      } else if (!written) {
        value = globals_.find(name);
      } else if (stage_.is_written) {
        value = TRY(stage_.scope.value_of(fallback));
      } else {
        value = TRY(globals_.expand(fallback));
      }
      VariableScope& scope = stage_.is_written ? stage_.scope : globals_;
      if (!value && !written) {
        scope.declare_unset(name);
        continue;
      }
      const std::string text = value ? escape_variables(*value) : fallback.text;
      TRY(spend(text.size()));
      scope.set_arg(name, value, text);
      if (stage_.is_written) add_step({.kind = StepKind::arg, .variables = {{name, text}}});
    }
    return {};
  }

  Status env(const Instruction& instruction) {
    std::vector<std::string> pairs = split_words(instruction.words);
    if (!pairs[0].contains('=')) {
      if (pairs.size() == 1) return fail(Code::invalid, "ENV ", pairs[0], " lacks a value");
      if (pairs[1] == "=") return fail(Code::invalid, "ENV takes NAME=VALUE, with no spaces around the =");
      pairs = {concat(pairs[0], '=', trim(std::string_view(instruction.words).substr(pairs[0].size())))};
    }
    BuildStep step{.kind = StepKind::env};
    std::map<std::string, std::optional<std::string>> values;
    for (const std::string& pair : pairs) {
      const auto [written_name, written] = split_at_equals(pair);
      if (written_name.empty() || !written)
        return fail(Code::invalid, "'", pair, "' is not NAME=VALUE; a value with spaces needs quotes");
      const std::string name = TRY(known_value(written_name));
      const Word word = TRY(unquote(*written));
      values[name] = TRY(value_of(word));
      step.variables[name] = word.text;
    }
    for (const auto& [name, value] : values) stage_.scope.set_env(name, value);
    add_step(std::move(step));
    return {};
  }

  Status user(const Instruction& instruction) {
    if (split_words(instruction.words).size() != 1) return fail(Code::invalid, "USER takes one NAME[:GROUP]");
    const Word word = TRY(unquote(instruction.words));
    add_step({.kind = StepKind::user, .user = word.text});
    return {};
  }

  Status workdir(const Instruction& instruction) {
    const Word word = TRY(unquote(instruction.words));
    add_step({.kind = StepKind::workdir, .path = word.text});
    return {};
  }

  Status run(const Instruction& instruction) {
    BuildStep step{.kind = StepKind::run};
    for (const std::string& flag : instruction.flags) {
      if (flag.starts_with("mount=") && flag.contains("type=cache") && !flag.contains("from=")) {
        step.caches.insert(TRY(cache_of(flag)));
      } else if (flag != "network=default" && flag != "network=host" && flag != "security=sandbox" &&
                 flag != "security=insecure") {
        return unsupported_flag(instruction, flag);
      }
    }
    if (instruction.list && instruction.list->empty()) return fail(Code::invalid, "RUN needs a command");
    step.command = command_of(instruction, stage_.shell);
    add_step(std::move(step));
    return {};
  }

  Status shell(const Instruction& instruction) {
    if (!instruction.list || instruction.list->empty())
      return fail(Code::invalid, R"(SHELL takes a JSON array, such as ["/bin/bash", "-c"])");
    stage_.shell = *instruction.list;
    return {};
  }

  Status start(const Instruction& instruction) {
    const bool is_command = instruction.keyword == "CMD";
    (is_command ? stage_.command : stage_.entry_point) = command_of(instruction, stage_.shell);
    if (stage_.entry_point == std::vector<std::string>{""}) stage_.entry_point->clear();
    stage_.has_own_command |= is_command;
    if (!stage_.has_own_command) stage_.command.reset();
    return {};
  }

  Status health(const Instruction& instruction) {
    stage_.health_check = TRY(health_check_of(instruction, stage_.shell));
    return {};
  }

  // Every port of a sandbox can be opened and all of its disk lasts, so EXPOSE and VOLUME ask for nothing.
  Status metadata(const Instruction& instruction) {
    note(concat(instruction.keyword, " has no effect on a template"));
    return {};
  }

  Result<BuildStep> copy_with_flags(const Instruction& instruction) {
    BuildStep step{.kind = StepKind::copy};
    for (const std::string& flag : instruction.flags) {
      const auto [name, value] = split_at_equals(flag);
      if (name == "from" && value && instruction.keyword == "COPY") {
        step.stage = TRY(earlier_.copy_source(TRY(known_value(*value)), stage_, label_));
      } else if (name == "chown" && value) {
        step.owner = TRY(unquote(*value)).text;
      } else if (name == "chmod" && value) {
        step.mode = parse_integer<uint32_t>(TRY(known_value(*value)), 8);
        if (!step.mode || *step.mode > 07777)
          return fail(Code::invalid, "--chmod takes an octal mode, such as 755");
      } else if (name != "link") {
        return unsupported_flag(instruction, flag);
      }
    }
    step.keep_owners = step.stage && step.owner.empty();
    return step;
  }

  Status copy(const Instruction& instruction) {
    std::vector<std::string> words = instruction.list.value_or(split_words(instruction.words));
    if (words.size() < 2) return fail(Code::invalid, instruction.keyword, " takes sources and a destination");
    BuildStep step = TRY(copy_with_flags(instruction));
    step.path = TRY(unquote(words.back())).text;
    words.pop_back();
    if (!instruction.list) words = without_here_documents(words);
    for (const HereDocument& document : instruction.documents) {
      BuildStep written = step;
      written.stage.reset();
      written.sources = {escape_variables(document.name)};
      written.content = document.expands ? document.text : escape_variables(document.text);
      TRY(spend(written.path.size() + written.owner.size()));
      add_step(std::move(written));
    }
    if (words.empty()) return {};

    ContextCopy use{.step = stage_.built.steps.size(), .unpacks = instruction.keyword == "ADD"};
    for (const std::string& written : words) {
      const Word word = TRY(unquote(written));
      step.sources.push_back(word.text);
      const std::optional<std::string> pattern =
          use.unpacks ? TRY(known_value(written)) : TRY(value_of(word));
      if (pattern && (pattern->contains("://") || pattern->starts_with("git@")))
        return fail(Code::invalid, instruction.keyword, " takes only local files; fetch an address with RUN");
      if (pattern) use.patterns.push_back(*pattern);
    }
    if (use.patterns.size() != words.size()) use.patterns.clear();
    if (!step.stage) stage_.copies.push_back(std::move(use));
    add_step(std::move(step));
    return {};
  }

  const DockerfileOptions& options_;
  VariableScope globals_;  // The ARGs before the first FROM.
  std::set<std::string> declared_;
  EarlierStages earlier_;
  OpenStage stage_;
  std::string label_;
  uint32_t line_ = 0;
  size_t expanded_bytes_ = 0;
};

}  // namespace

Result<Dockerfile> read_dockerfile(std::string_view text, const DockerfileOptions& options) {
  return DockerfileReader(options).read(TRY(read_instructions(text)));
}

}  // namespace space::templates
