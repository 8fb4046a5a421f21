#pragma once

#include "server/root_job.h"
#include "templates/catalog/built_in.h"
#include "templates/image/base_image.h"

namespace space::server {

// Makes the built-in images that are missing, in child processes. That needs root and takes minutes, while
// the server gives up root at once and tells its clients how far the work has come.
class ImageBuild {
 public:
  // Call as root, before any thread starts.
  static Result<ImageBuild> begin(const templates::ImageOptions& options);

  Result<templates::BaseImage> finish(const Progress& progress);
  // Its image is made on first use.
  templates::BuiltInTemplate interpreter(const templates::BaseImage& base);

 private:
  templates::ImageOptions options_;
  std::shared_ptr<RootJob> base_job_;
  std::shared_ptr<RootJob> interpreter_job_;
};

}  // namespace space::server
