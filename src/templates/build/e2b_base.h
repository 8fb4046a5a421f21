// E2B's stock images, for which the built-in templates of the same names stand.
#pragma once

#include <optional>
#include <string_view>

namespace space::templates {

// "docker.io/e2bdev/base:latest" gives "base:latest". Nothing for another publisher's image.
inline std::optional<std::string_view> e2b_image_name(std::string_view reference) {
  for (const std::string_view publisher : {"e2bdev/", "docker.io/e2bdev/"}) {
    if (reference.starts_with(publisher)) return reference.substr(publisher.size());
  }
  return std::nullopt;
}

// Whether this is the image that E2B's templates start from by default.
inline bool is_e2b_base_image(std::string_view reference) {
  const std::optional<std::string_view> name = e2b_image_name(reference);
  return name == "base" || name == "base:latest";
}

}  // namespace space::templates
