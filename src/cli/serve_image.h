#pragma once

#include "templates/base_image.h"

namespace space::cli {

// Makes the base image, if it is missing, in a child process. That needs root and takes minutes, while the
// server gives up root at once and tells its clients how far the work has come.
class ImageBuild {
 public:
  // Call as root, before any thread starts.
  static Result<ImageBuild> begin(const templates::ImageOptions& options);

  Result<templates::BaseImage> finish(const templates::Progress& progress);

 private:
  ImageBuild(templates::ImageOptions options, pid_t child, Fd steps)
      : options_(std::move(options)), child_(child), steps_(std::move(steps)) {}

  templates::ImageOptions options_;
  pid_t child_;
  Fd steps_;  // One message for each step. After a failure, the last is the error.
};

}  // namespace space::cli
