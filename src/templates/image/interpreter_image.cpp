#include "templates/image/interpreter_image.h"

#include "base/digest.h"
#include "base/subprocess.h"
#include "templates/image/build_script.h"

namespace space::embedded {
std::string_view interpreter_recipe();
}  // namespace space::embedded

namespace space::templates {

InterpreterImage locate_interpreter_image(const ImageOptions& options, const BaseImage& base) {
  const std::string digest = to_hex(sha256(concat(base.digest, embedded::interpreter_recipe())));
  return {digest, fs::absolute(options.cache_dir) / "code-interpreter" / digest.substr(0, 16) / "disk"};
}

Result<InterpreterImage> ensure_interpreter_image(const ImageOptions& options, const Progress& progress) {
  const BaseImage base = TRY(ensure_base_image(options, progress));
  InterpreterImage image = locate_interpreter_image(options, base);
  const fs::path entry = image.disk.parent_path();
  if (!path_exists(entry) && ::geteuid() != 0) {
    return fail(Code::failed_precondition, "the interpreter's image is not in ", options.cache_dir,
                " yet, and building it needs root: run `sudo space prepare --template ", kInterpreterTemplate,
                "`");
  }
  const auto fill = [&](const fs::path& folder) -> Status {
    TRY(write_file(folder / "recipe.tar", embedded::interpreter_recipe()));
    TRY(run_program({"tar", "--extract", "--file", folder / "recipe.tar", "--directory", folder}));
    return run_build_script(folder, {base.disk.native(), options.debian_mirror}, "the interpreter's image",
                            progress);
  };
  TRY(context(ensure_cached(entry, fill, progress), "build the interpreter's image"));
  if (path_exists(image.disk)) return image;
  return fail(Code::corrupt, image.disk, " is missing: remove ", entry, " to rebuild it");
}

}  // namespace space::templates
