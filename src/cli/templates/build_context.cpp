#include "cli/templates/build_context.h"

#include <sys/stat.h>

#include <ranges>

#include "base/digest.h"
#include "cli/tar.h"

namespace space::cli {
namespace {

using templates::BuildStep;

fs::file_type own_type(const fs::path& path) {
  std::error_code missing;
  return fs::symlink_status(path, missing).type();
}

// Paths are relative to the build's folder, which itself is the empty one.
class ContextFolder {
 public:
  struct Match {
    std::string name;  // The last part of the path as it was written.
    fs::path path;     // With no link on the way.
  };

  ContextFolder(fs::path root, const templates::IgnoreRules& ignored)
      : root_(std::move(root)), ignored_(ignored) {}

  fs::path absolute(const fs::path& path) const { return root_ / path; }

  Result<std::vector<Match>> find(const std::string& pattern) const {
    std::vector<Match> found(1);
    const std::string cleaned = fs::path(concat("/./", pattern)).lexically_normal();
    for (const std::string_view part : split(cleaned, '/')) {
      if (part.empty()) continue;
      std::vector<Match> next;
      for (const Match& parent : found) TRY(find_in(parent.path, std::string(part), next));
      found = std::move(next);
    }
    return found;
  }

  // What is in a folder joins what `files` has already, and replaces it where they differ.
  Status add_contents(const fs::path& folder, const fs::path& name, ContextFiles& files) const {
    for (const std::string& entry : TRY(list_folder(absolute(folder)))) {
      if (is_visible(folder / entry)) TRY(add(folder / entry, name / entry, files));
    }
    return {};
  }

  Status add(const fs::path& path, const fs::path& name, ContextFiles& files) const {
    const auto first_below = [&] { return files.lower_bound(concat(name, '/')); };
    const auto past_below = [&] { return files.lower_bound(concat(name, static_cast<char>('/' + 1))); };
    const bool is_folder = own_type(absolute(path)) == fs::file_type::directory;
    if (is_folder) {
      TRY(add_contents(path, name, files));
    } else {
      files.erase(first_below(), past_below());
    }
    if (!ignored_.excludes(path.native()) || first_below() != past_below()) files[name] = absolute(path);
    return {};
  }

 private:
  bool is_visible(const fs::path& path) const {
    const fs::file_type type = own_type(absolute(path));
    if (type == fs::file_type::not_found) return false;
    if (path.empty() || !ignored_.excludes(path.native())) return true;
    return type == fs::file_type::directory && ignored_.may_include_below(path.native());
  }

  // Nothing if it leads nowhere, out of the build's folder or to what is ignored.
  std::optional<fs::path> follow(const fs::path& path) const {
    std::error_code error;
    fs::path target = fs::canonical(absolute(path), error).lexically_relative(root_);
    if (error || *target.begin() == "..") return std::nullopt;
    if (target == ".") target.clear();
    if (!is_visible(target)) return std::nullopt;
    return target;
  }

  Status find_in(const fs::path& folder, const std::string& part, std::vector<Match>& found) const {
    if (own_type(absolute(folder)) != fs::file_type::directory) return {};
    const bool is_wildcard = part.find_first_of("*?[") != std::string::npos;
    std::vector<std::string> names{part};
    if (is_wildcard) names = TRY(list_folder(absolute(folder)));
    for (const std::string& name : names) {
      if ((name != part && !templates::name_matches(part, name)) || !is_visible(folder / name)) continue;
      const std::optional<fs::path> target = follow(folder / name);
      if (!target && !is_wildcard)
        return fail(Code::invalid, "'", folder / name, "' is a link to nothing that the build may read");
      found.push_back({name, target.value_or(folder / name)});
    }
    return {};
  }

  fs::path root_;
  const templates::IgnoreRules& ignored_;
};

Result<std::vector<ContextFolder::Match>> find_sources(const ContextFolder& folder,
                                                       const std::vector<std::string>& patterns) {
  const auto missing = [](const std::string& pattern) {
    return fail(Code::not_found, "'", pattern,
                "' is not in the build's folder, or .dockerignore excludes it");
  };
  std::vector<ContextFolder::Match> sources;
  for (const std::string& pattern : patterns) {
    std::vector<ContextFolder::Match> found = TRY(folder.find(pattern));
    // As in "COPY package.json yarn.lock* ./", a wildcard is how a file is made optional.
    if (found.empty() && pattern.find_first_of("*?[") == std::string::npos) return missing(pattern);
    std::ranges::move(found, std::back_inserter(sources));
  }
  return sources;
}

// One step, or with ADD one more for each archive and for what follows it.
Result<std::vector<BuildStep>> complete_copy(BuildStep step, const templates::ContextCopy& copy,
                                             const ContextFolder& folder,
                                             std::vector<ContextUpload>& uploads) {
  std::vector<BuildStep> steps;
  const auto add_step = [&](ContextUpload upload) -> BuildStep& {
    step.upload = upload.hash();
    uploads.push_back(std::move(upload));
    return steps.emplace_back(step);
  };
  ContextFiles files;
  if (copy.patterns.empty()) {
    TRY(folder.add_contents("", "", files));
    add_step(TRY(ContextUpload::of_files(std::move(files))));
    return steps;
  }

  const std::vector<ContextFolder::Match> sources = TRY(find_sources(folder, copy.patterns));
  const auto is_folder = [&](const ContextFolder::Match& source) {
    return own_type(folder.absolute(source.path)) == fs::file_type::directory;
  };
  const auto is_unpacked = [&](const ContextFolder::Match& source) {
    const fs::path path = folder.absolute(source.path);
    return copy.unpacks && own_type(path) == fs::file_type::regular && is_tar_archive(path);
  };
  const bool is_one_file = sources.size() == 1 && !is_folder(sources[0]) && !is_unpacked(sources[0]);
  step.sources = {is_one_file ? "*" : "."};
  if (!is_one_file && !step.path.ends_with('/')) step.path += '/';
  for (const ContextFolder::Match& source : sources) {
    if (is_unpacked(source)) {
      if (!files.empty()) add_step(TRY(ContextUpload::of_files(std::exchange(files, {}))));
      add_step(TRY(ContextUpload::of_archive(folder.absolute(source.path)))).keep_owners = step.owner.empty();
    } else {
      TRY(is_folder(source) ? folder.add_contents(source.path, "", files)
                            : folder.add(source.path, source.name, files));
    }
  }
  if (!files.empty() || (steps.empty() && !sources.empty()))
    add_step(TRY(ContextUpload::of_files(std::move(files))));
  return steps;
}

// Folds a file's mode, and its bytes or its link's target, into `hash`.
Status hash_file(const fs::path& path, std::string& hash) {
  struct stat status{};
  TRY(check(::lstat(path.c_str(), &status), "read ", path));
  std::error_code not_a_link;
  hash = sha256(concat(hash, status.st_mode, ' ', S_ISREG(status.st_mode) ? status.st_size : 0, ' ',
                       fs::read_symlink(path, not_a_link)));
  if (!S_ISREG(status.st_mode)) return {};
  const Fd file = TRY(open_file(path, O_RDONLY | O_NOFOLLOW));
  return copy_from(file.get(), [&](std::string_view bytes) -> Status {
    hash = sha256(hash + sha256(bytes));
    return {};
  });
}

}  // namespace

Result<ContextUpload> ContextUpload::of_files(ContextFiles files) {
  ContextUpload upload;
  upload.files_ = std::move(files);
  upload.stamps_ = TRY(upload.stamps());
  std::string hash = sha256("");
  for (const auto& [name, path] : upload.files_) {
    hash = sha256(concat(hash, name));
    TRY(hash_file(path, hash));
  }
  upload.hash_ = to_hex(hash);
  return upload;
}

Result<ContextUpload> ContextUpload::of_archive(const fs::path& path) {
  // No file has this name, so an archive to unpack never has the hash of one to copy.
  const ContextFiles only{{"/", path}};
  ContextUpload upload = TRY(of_files(only));
  upload.is_archive_ = true;
  return upload;
}

Result<std::string> ContextUpload::stamps() const {
  std::string all;
  for (const fs::path& path : files_ | std::views::values) {
    struct stat status{};
    TRY(check(::lstat(path.c_str(), &status), "read ", path));
    if (!S_ISDIR(status.st_mode))
      all += concat(status.st_size, ' ', status.st_ctim.tv_sec, ' ', status.st_ctim.tv_nsec, ' ');
  }
  return sha256(all);
}

Status ContextUpload::write(const ByteSink& sink) const {
  if (is_archive_) {
    const Fd file = TRY(open_file(files_.begin()->second, O_RDONLY));
    TRY(copy_from(file.get(), sink));
  } else {
    TRY(pack_files(files_, sink));
  }
  if (TRY(stamps()) == stamps_) return {};
  return fail(Code::conflict, "a file in the build's folder changed while it was read; build again");
}

Result<std::vector<ContextUpload>> attach_context(templates::Dockerfile& dockerfile, const fs::path& folder,
                                                  const templates::IgnoreRules& ignored) {
  std::error_code error;
  const ContextFolder context_folder(fs::canonical(folder, error), ignored);
  if (error) return os_failure(error.value(), concat("read ", folder));
  std::vector<ContextUpload> uploads;
  // From the last, since one step may become several.
  for (const templates::ContextCopy& copy : std::views::reverse(dockerfile.copies)) {
    std::vector<BuildStep>& steps = dockerfile.plan.stages[copy.stage].steps;
    const auto at = steps.begin() + static_cast<ptrdiff_t>(copy.step);
    const std::vector<BuildStep> made =
        TRY(context(complete_copy(*at, copy, context_folder, uploads), at->label));
    steps.insert(steps.erase(at), made.begin(), made.end());
  }
  dockerfile.copies.clear();
  return uploads;
}

}  // namespace space::cli
