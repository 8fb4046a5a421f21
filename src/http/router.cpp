#include "http/router.h"

namespace space::http {
namespace {

std::string_view first_segment(std::string_view path) {
  return path.substr(0, path.find('/'));
}

}  // namespace

PathPattern::PathPattern(std::string_view pattern) : text_(pattern) {}

std::optional<PathParameters> PathPattern::match(std::string_view path) const {
  PathParameters parameters;
  std::string_view pattern = text_;
  for (size_t open = pattern.find('{'); open != std::string_view::npos; open = pattern.find('{')) {
    const std::string_view literal = pattern.substr(0, open);
    // An empty {name...} needs no slash before it. Any other name refuses to be empty below.
    if (literal.ends_with('/') && path == literal.substr(0, open - 1)) path = literal;
    if (!path.starts_with(literal)) return std::nullopt;
    path.remove_prefix(open);
    const size_t close = pattern.find('}');
    const std::string_view name = pattern.substr(open + 1, close - open - 1);
    pattern.remove_prefix(close + 1);
    if (name.ends_with("...")) {
      parameters.emplace(name.substr(0, name.size() - 3), path);
      return parameters;
    }

    const std::string_view action = first_segment(pattern);
    std::string_view segment = first_segment(path);
    if (segment.size() <= action.size() || !segment.ends_with(action)) return std::nullopt;
    segment.remove_suffix(action.size());
    auto value = percent_decode(segment);
    if (!value) return std::nullopt;
    parameters.emplace(name, std::move(*value));
    path.remove_prefix(segment.size());
  }
  if (path != pattern) return std::nullopt;
  return parameters;
}

}  // namespace space::http
