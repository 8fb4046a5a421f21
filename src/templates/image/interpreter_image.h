// The root disk of the `code-interpreter-v1` template: the base image, with images/code-interpreter added.
#pragma once

#include "templates/image/base_image.h"

namespace space::templates {

inline constexpr std::string_view kInterpreterTemplate = "code-interpreter-v1";

struct InterpreterImage {
  std::string digest;  // 64 hex digits that name its recipe and the base image beneath it.
  fs::path disk;       // In the cache, where any user can read it.
};

// Where it is, or will be once it is built.
InterpreterImage locate_interpreter_image(const ImageOptions& options, const BaseImage& base);

// Builds what the cache lacks of it and of the base image; only then does it need root and the mirror.
Result<InterpreterImage> ensure_interpreter_image(const ImageOptions& options, const Progress& progress);

}  // namespace space::templates
