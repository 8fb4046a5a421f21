// Finds the route for a method and a path.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "http/message.h"

namespace space::http {

using PathParameters = std::map<std::string, std::string, std::less<>>;

// A path such as "/v1/sandboxes/{sandbox_id}:pause". A {name} is one unescaped segment, up to the ":action"
// if the pattern has one. A final {name...} is the rest of the path, still escaped, and may be empty.
class PathPattern {
 public:
  explicit PathPattern(std::string_view pattern);

  std::optional<PathParameters> match(std::string_view path) const;
  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

// Routes are tried in the order they were added. The method "*" is any, and GET also takes HEAD.
template <typename Target>
class Router {
 public:
  struct Route {
    std::string method;
    PathPattern pattern;
    Target target;
  };

  struct Match {
    const Route* route = nullptr;
    PathParameters parameters;
    std::vector<std::string> other_methods;  // With no route: those that this path does take.
  };

  void add(std::string_view method, std::string_view pattern, Target target) {
    routes_.push_back({std::string(method), PathPattern(pattern), std::move(target)});
  }

  Match find(std::string_view method, std::string_view path) const {
    Match match;
    for (const Route& route : routes_) {
      auto parameters = route.pattern.match(path);
      if (!parameters) continue;
      if (route.method == method || route.method == "*" || (route.method == "GET" && method == "HEAD")) {
        return {.route = &route, .parameters = std::move(*parameters)};
      }
      match.other_methods.push_back(route.method);
    }
    return match;
  }

  const std::vector<Route>& routes() const { return routes_; }

 private:
  std::vector<Route> routes_;
};

}  // namespace space::http
