#pragma once

#include <string_view>

namespace space::templates {

// Whether this is the image that E2B's templates start from by default. The template `base` stands for it.
inline bool is_e2b_base_image(std::string_view reference) {
  if (constexpr std::string_view kHub = "docker.io/"; reference.starts_with(kHub))
    reference.remove_prefix(kHub.size());
  return reference == "e2bdev/base" || reference == "e2bdev/base:latest";
}

}  // namespace space::templates
