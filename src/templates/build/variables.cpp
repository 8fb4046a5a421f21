#include "templates/build/variables.h"

#include <algorithm>
#include <cctype>

#include "base/limits.h"

namespace space::templates {
namespace {

// A pattern of * and ?, as the pieces between its stars. Matching never backtracks.
class Wildcard {
 public:
  struct Match {
    size_t begin = 0;
    size_t end = 0;
  };

  explicit Wildcard(std::string_view pattern) {
    for (size_t at = 0; at < pattern.size(); ++at) {
      if (pattern[at] == '*') {
        pieces_.emplace_back();
      } else if (pattern[at] == '?') {
        pieces_.back() += kAny;
      } else {
        if (pattern[at] == '\\' && at + 1 < pattern.size()) ++at;
        pieces_.back() += pattern[at];
      }
    }
  }

  void reverse() {
    std::ranges::reverse(pieces_);
    for (std::string& piece : pieces_) std::ranges::reverse(piece);
  }

  // The leftmost one.
  std::optional<Match> find(std::string_view text, bool longest) const {
    const auto fits = [](char seen, char wanted) { return wanted == kAny || seen == wanted; };
    Match match;
    for (size_t index = 0; index < pieces_.size(); ++index) {
      const std::string& piece = pieces_[index];
      const std::string_view rest = text.substr(match.end);
      const bool from_the_end = longest && index > 0 && index + 1 == pieces_.size();
      const auto found =
          from_the_end ? std::ranges::find_end(rest, piece, fits) : std::ranges::search(rest, piece, fits);
      if (found.size() != piece.size()) return std::nullopt;
      match.end = found.end() - text.begin();
      if (index == 0) match.begin = match.end - piece.size();
    }
    return match;
  }

 private:
  static constexpr char kAny = '\0';
  std::vector<std::string> pieces_{""};
};

std::string without_affix(std::string value, Wildcard pattern, bool suffix, bool longest) {
  if (suffix) {
    pattern.reverse();
    std::ranges::reverse(value);
  }
  if (const auto match = pattern.find(value, longest); match && match->begin == 0) value.erase(0, match->end);
  if (suffix) std::ranges::reverse(value);
  return value;
}

class Expander {
 public:
  Expander(std::string_view text, const std::map<std::string, std::string>& variables)
      : rest_(text), variables_(variables) {}

  // Up to and past `stop`, or to the end. A pattern keeps its backslashes.
  Result<std::string> until(std::optional<char> stop, bool is_pattern = false) {
    const std::string_view escapable = stop ? "$\\}/*?" : "$\\";
    std::string out;
    while (!rest_.empty()) {
      const char next = take();
      if (next == stop) return out;
      if (next == '$') {
        out += TRY(variable());
      } else if (next == '\\' && !rest_.empty() && escapable.contains(rest_.front())) {
        if (is_pattern) out += next;
        out += take();
      } else {
        out += next;
      }
    }
    if (stop) return fail(Code::invalid, "a ${ lacks its '", *stop, "'");
    return out;
  }

 private:
  char take() {
    const char next = rest_.front();
    rest_.remove_prefix(1);
    return next;
  }

  bool accept(char wanted) {
    if (!rest_.starts_with(wanted)) return false;
    take();
    return true;
  }

  Status spend(size_t bytes) {
    spent_ += bytes;
    if (spent_ <= limits::kExpandedWordBytes) return {};
    return fail(Code::invalid, "the variables of one word are limited to ", limits::kExpandedWordBytes,
                " bytes");
  }

  // After the dollar sign.
  Result<std::string> variable() {
    const bool braced = accept('{');
    const std::string key = take_variable_name(rest_);
    if (key.empty() && braced) return fail(Code::invalid, "a ${ lacks a variable's name");
    if (key.empty()) return "$";
    std::optional<std::string> value;
    if (const auto found = variables_.find(key); found != variables_.end()) {
      TRY(spend(found->second.size()));
      value = found->second;
    }
    if (!braced || accept('}')) return value.value_or("");
    if (++depth_ > limits::kExpansionDepth)
      return fail(Code::invalid, "variables may be nested ", limits::kExpansionDepth, " deep");
    Result<std::string> result = modified(key, value);
    --depth_;
    return result;
  }

  Result<Wildcard> pattern_until(char stop) {
    const std::string pattern = TRY(until(stop, true));
    if (pattern.size() > limits::kExpansionPatternBytes)
      return fail(Code::invalid, "a pattern is limited to ", limits::kExpansionPatternBytes, " bytes");
    return Wildcard(pattern);
  }

  Result<std::string> replaced(std::string_view value) {
    const bool everywhere = accept('/');
    const Wildcard pattern = TRY(pattern_until('/'));
    const std::string replacement = TRY(until('}'));
    std::string out;
    while (const auto match = pattern.find(value, true)) {
      TRY(spend(replacement.size()));
      out += concat(value.substr(0, match->begin), replacement);
      value.remove_prefix(match->end);
      if (!everywhere || match->end == 0 || value.empty()) break;
    }
    return concat(out, value);
  }

  Result<std::string> modified(const std::string& key, const std::optional<std::string>& value) {
    if (accept('/')) return replaced(value.value_or(""));
    for (const char sign : {'#', '%'}) {
      if (!accept(sign)) continue;
      const bool longest = accept(sign);
      return without_affix(value.value_or(""), TRY(pattern_until('}')), sign == '%', longest);
    }
    const bool empty_is_unset = accept(':');
    const bool is_set = value && !(empty_is_unset && value->empty());
    if (rest_.empty()) return fail(Code::invalid, "a ${ lacks its '}'");
    const char sign = take();
    if (sign != '-' && sign != '+' && sign != '?')
      return fail(Code::invalid, "${", key, "...} takes only -, +, ?, #, % or / after the name");
    std::string word = TRY(until('}'));
    if (sign == '+') return is_set ? word : "";
    if (is_set) return *value;
    if (sign == '-') return word;
    return fail(Code::invalid, key, ": ", word.empty() ? "it must be set" : word);
  }

  std::string_view rest_;
  const std::map<std::string, std::string>& variables_;
  size_t spent_ = 0;
  size_t depth_ = 0;
};

}  // namespace

Result<std::string> expand_variables(std::string_view text,
                                     const std::map<std::string, std::string>& variables) {
  return Expander(text, variables).until(std::nullopt);
}

std::string escape_variables(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (c == '$' || c == '\\') escaped += '\\';
    escaped += c;
  }
  return escaped;
}

std::string take_variable_name(std::string_view& text) {
  const auto is_digit = [](unsigned char c) { return std::isdigit(c) != 0; };
  const auto is_in_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  const bool is_number = !text.empty() && is_digit(text.front());
  std::string name(text.begin(), is_number ? std::ranges::find_if_not(text, is_digit)
                                           : std::ranges::find_if_not(text, is_in_word));
  text.remove_prefix(name.size());
  return name;
}

}  // namespace space::templates
