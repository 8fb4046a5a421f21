#include "templates/dockerfile/dockerignore.h"

#include <fnmatch.h>

#include <algorithm>
#include <clocale>
#include <ranges>

#include "templates/dockerfile/syntax.h"

namespace space::templates {
namespace {

struct RuleReach {
  bool matched = false;    // The path, or a folder above it.
  bool may_go_on = false;  // Something below the path might match.
};

RuleReach follow_rule(const std::vector<std::string>& parts, std::string_view path) {
  // Which numbers of parts can have been used up by the names so far.
  std::vector<bool> reached(parts.size() + 1);
  reached[0] = true;
  for (const std::string_view name : split(path, '/')) {
    std::vector<bool> next(reached.size());
    for (size_t at = 0; at < parts.size(); ++at) {
      if (!reached[at]) continue;
      if (parts[at] == "**") {
        reached[at + 1] = next[at] = next[at + 1] = true;
      } else if (name_matches(parts[at], std::string(name))) {
        next[at + 1] = true;
      }
    }
    if (next.back()) return {.matched = true, .may_go_on = true};
    reached = std::move(next);
  }
  return {.may_go_on = std::ranges::count(reached, true) > 0};
}

bool has_open_bracket(std::string_view pattern) {
  bool open = false;
  for (size_t at = 0; at < pattern.size(); ++at) {
    if (pattern[at] == '\\') {
      ++at;
    } else if (pattern[at] == '[' || pattern[at] == ']') {
      open = pattern[at] == '[';
    }
  }
  return open;
}

}  // namespace

bool name_matches(const std::string& pattern, const std::string& name) {
  static const locale_t utf8 = ::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t earlier = ::uselocale(utf8);
  const bool matches = ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
  ::uselocale(earlier);
  return matches;
}

Result<IgnoreRules> IgnoreRules::parse(std::string_view text) {
  IgnoreRules rules;
  size_t number = 0;
  for (const std::string_view line : TRY(text_lines(text))) {
    ++number;
    if (line.contains('\r')) return fail(Code::invalid, "line ", number, ": lines must end in LF or CRLF");
    std::string_view pattern = trim(line);
    if (pattern.empty() || line.starts_with('#')) continue;
    Rule rule{.is_exception = pattern.starts_with('!')};
    if (rule.is_exception) pattern = trim(pattern.substr(1));
    if (pattern.empty()) return fail(Code::invalid, "line ", number, ": a ! needs a pattern after it");
    if (has_open_bracket(pattern)) return fail(Code::invalid, "line ", number, ": a [ is not closed");
    // A rule that misses for its encoding would let out a file that was meant to stay.
    TRY(context(require_utf8(pattern), "line ", number));
    const std::string cleaned = std::filesystem::path(pattern).lexically_normal();
    for (const std::string_view part : split(cleaned, '/')) {
      if (part.starts_with("**") && part != "**") rule.parts.emplace_back("**");
      if (!part.empty()) rule.parts.emplace_back(part);
    }
    rules.rules_.push_back(std::move(rule));
  }
  return rules;
}

bool IgnoreRules::excludes(std::string_view path) const {
  for (const Rule& rule : std::views::reverse(rules_)) {
    if (follow_rule(rule.parts, path).matched) return !rule.is_exception;
  }
  return false;
}

bool IgnoreRules::may_include_below(std::string_view folder) const {
  return std::ranges::any_of(rules_, [&](const Rule& rule) {
    return rule.is_exception && follow_rule(rule.parts, folder).may_go_on;
  });
}

}  // namespace space::templates
