#include "runtime/gvisor/versions.h"

#include "base/cache.h"
#include "runtime/host.h"

namespace space::runtime::gvisor {
namespace {

fs::path installed_beside_program() {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/exe", ignored).parent_path().parent_path() / "lib/spaceport/gvisor" /
         kPinnedVersion;
}

}  // namespace

Status check_installed(const fs::path& versions) {
  if (path_exists(versions / kPinnedVersion / "runsc") || path_exists(installed_beside_program())) return {};
  const std::string said = read_file(versions / "why-missing").value_or("");
  const std::string_view why = split(trim(said), '\n').back();
  return fail(Code::failed_precondition, "gVisor ", kPinnedVersion, " is not installed",
              why.empty() ? "" : concat(" (", printable(why), ')'),
              ": run `sudo scripts/setup` in Spaceport's source");
}

Status keep_installed_version(const fs::path& versions) {
  if (!path_exists(installed_beside_program())) return {};
  const auto fill = [](const fs::path& folder) -> Status {
    std::error_code error;
    fs::copy(installed_beside_program(), folder, fs::copy_options::recursive, error);
    return error ? os_failure(error.value(), "copy gVisor into the cache") : Status();
  };
  return ensure_cached(versions / kPinnedVersion, fill, [](std::string_view) {});
}

Result<Fingerprint> fingerprint_of(const fs::path& versions) {
  Fingerprint fingerprint = TRY(make_fingerprint("gvisor", std::string(kPinnedVersion)));
  for (const std::string& name : list_folder(versions).value_or(std::vector<std::string>())) {
    if (name != kPinnedVersion && path_exists(versions / name / "runsc"))
      fingerprint.kept_versions.push_back(name);
  }
  return fingerprint;
}

}  // namespace space::runtime::gvisor
