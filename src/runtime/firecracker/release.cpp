#include "runtime/firecracker/release.h"

#include "base/archive_files.h"
#include "base/digest.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/subprocess.h"
#include "http/remote.h"
#include "runtime/firecracker/driver.h"

namespace space::runtime::firecracker {
namespace {

// The release is under 10 MiB, and the server's first start waits for it.
constexpr size_t kLargestArchive = 64 * kMiB;
constexpr Duration kDownloadStallTime = 20s;
constexpr Duration kDownloadTime = 10min;

Result<std::string> download(const std::string& url) {
  http::RemoteReply reply = TRY(http::Remote().call({.url = url,
                                                     .follows_redirects = true,
                                                     .reply_limit = kLargestArchive,
                                                     .connect_time = kDownloadStallTime,
                                                     .stall_time = kDownloadStallTime,
                                                     .deadline = after(kDownloadTime)}));
  if (reply.status != 200) return fail(Code::unavailable, "the server answered ", reply.status);
  return std::move(reply.body);
}

Status fetch(const FirecrackerRelease& release, const fs::path& into) {
  const std::string archive = TRY(download(release.url));
  if (const std::string digest = to_hex(sha256(archive)); digest != release.sha256) {
    return fail(Code::corrupt, "its SHA-256 is ", digest, ", not ", release.sha256);
  }
  const std::string suffix = concat("-v", release.version, "-x86_64");
  const std::string program =
      TRY(read_from_archive(archive, concat("release", suffix, "/firecracker", suffix)));
  TRY(write_file(into, program));
  return check(::chmod(into.c_str(), 0755), "make ", into, " runnable");
}

// Each version has a place of its own, since a snapshot's memory restores only on the version that made it.
fs::path cached_program(const FirecrackerSearch& search) {
  return fs::absolute(search.cache_dir) / "firecracker" / search.release.version / "firecracker";
}

Result<fs::path> supported(const fs::path& program) {
  TRY(check_program(program));
  return fs::absolute(program);
}

}  // namespace

FirecrackerRelease pinned_firecracker() {
  return {.version = "1.16.1",
          .url =
              "https://github.com/firecracker-microvm/firecracker/releases/download/v1.16.1/"
              "firecracker-v1.16.1-x86_64.tgz",
          .sha256 = "382a02a869e4d6d5cb14c40577f9545e8458021ea8b0b2d3fc10ec14d9c242e6"};
}

Result<fs::path> find_firecracker(const FirecrackerSearch& search) {
  if (!search.setting.empty()) {
    const auto named = find_program(search.setting);
    if (!named) return fail(Code::invalid, "the setting firecracker names no program: ", search.setting);
    return supported(*named);
  }
  if (const auto on_path = find_program("firecracker")) {
    const Result<fs::path> usable = supported(*on_path);
    if (usable) return *usable;
    log::if_failed(usable, "passing over ", *on_path);
  }
  if (path_exists(cached_program(search))) return supported(cached_program(search));
  return fail(Code::not_found, "Firecracker ", search.release.version, " is not installed");
}

Result<fs::path> find_or_fetch_firecracker(const FirecrackerSearch& search, const Progress& progress) {
  if (Result<fs::path> found = find_firecracker(search); found || found.error().code != Code::not_found) {
    return found;
  }
  const fs::path program = cached_program(search);
  const auto fill = [&](const fs::path& folder) {
    progress(concat("downloading Firecracker ", search.release.version));
    return fetch(search.release, folder / program.filename());
  };
  TRY(context(ensure_cached(program.parent_path(), fill, progress), "download ", search.release.url));
  return supported(program);
}

}  // namespace space::runtime::firecracker
