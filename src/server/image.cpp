#include "server/image.h"

#include "templates/image/interpreter_image.h"

namespace space::server {

Result<ImageBuild> ImageBuild::begin(const templates::ImageOptions& options) {
  const auto job = [&](auto ensure) {
    return RootJob::fork([&](const Progress& progress) -> Status {
      TRY(ensure(options, progress));
      return {};
    });
  };
  ImageBuild build;
  build.options_ = options;
  build.base_job_ = TRY(job(templates::ensure_base_image));
  build.interpreter_job_ = TRY(job(templates::ensure_interpreter_image));
  return build;
}

Result<templates::BaseImage> ImageBuild::finish(const Progress& progress) {
  TRY(context(base_job_->run(progress), "the base image could not be made"));
  return context(templates::ensure_base_image(options_, progress), "the user spaceport must be able to read ",
                 options_.cache_dir);
}

templates::BuiltInTemplate ImageBuild::interpreter(const templates::BaseImage& base) {
  const templates::InterpreterImage image = templates::locate_interpreter_image(options_, base);
  if (path_exists(image.disk)) interpreter_job_->dismiss();
  const auto make_disk = [options = options_,
                          job = interpreter_job_](const Progress& progress) -> Result<fs::path> {
    TRY(context(job->run(progress), "the interpreter's image could not be made"));
    return TRY(templates::ensure_interpreter_image(options, progress)).disk;
  };
  // Only the recipe's files are in the digest, so the commands' substance belongs in those.
  return {.description =
              "Jupyter kernels for Python, JavaScript, TypeScript and bash, with pandas and Matplotlib",
          .origin = {.template_name = std::string(templates::kInterpreterTemplate),
                     .template_digest = concat("sha256:", image.digest),
                     .resources = {.memory_mib = 1024},
                     .default_user = "user"},
          .startup = {.command = {"sudo", "bash", "/opt/code-interpreter/start.sh"},
                      .ready_check = {"bash", "/opt/code-interpreter/ready.sh"},
                      .timeout_seconds = 900},
          .make_disk = make_disk};
}

}  // namespace space::server
