#include "guest/copy_step.h"

#include <fnmatch.h>
#include <glob.h>

#include "base/undo.h"
#include "guest/tar.h"

namespace space::guest {
namespace {

// Relative to the root, which ".." cannot leave. Empty for the root itself.
std::string below_root(const std::string& path) {
  std::string plain = (fs::path("/") / path).lexically_normal().relative_path();
  if (plain.ends_with('/')) plain.pop_back();
  return plain;
}

class SourcePattern {
 public:
  explicit SourcePattern(const std::string& text) : text_(text), pattern_(below_root(text)) {
    // Only "**" crosses folders.
    for (size_t at = 0; (at = pattern_.find("**/", at)) != std::string::npos; flags_ = 0)
      pattern_.replace(at, 3, "*");
  }

  // The rest of the member's path below what matches, which is empty if the member itself does.
  std::optional<fs::path> match(const std::string& member) {
    for (size_t end = 0; end <= member.size(); ++end) {
      if (pattern_.empty() ? end > 0 : end < member.size() && member[end] != '/') continue;
      const std::string head = member.substr(0, end);
      if (head != pattern_ && ::fnmatch(pattern_.c_str(), head.c_str(), flags_) != 0) continue;
      matched_ = true;
      return fs::path(member.substr(end)).relative_path();
    }
    return std::nullopt;
  }

  Status require_match() const {
    if (matched_ || pattern_.empty()) return {};
    return fail(Code::not_found, "nothing matches the source ", text_);
  }

 private:
  std::string text_;
  std::string pattern_;
  int flags_ = FNM_PATHNAME;
  bool matched_ = false;
};

bool leads_to_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

class Copier {
 public:
  Copier(const protocol::CopyIn& request, Account owner, fs::path destination)
      : request_(request),
        owner_(std::move(owner)),
        destination_(std::move(destination)),
        is_into_folder_(request.destination.ends_with('/') || request.destination.ends_with("/.") ||
                        leads_to_folder(destination_)),
        patterns_(request.sources.begin(), request.sources.end()) {}

  Status take(const TarMember& member) {
    std::optional<fs::path> written;
    for (SourcePattern& pattern : patterns_) {
      const std::optional<fs::path> rest = pattern.match(member.path);
      if (!rest) continue;
      if (rest->empty() && S_ISDIR(member.status.st_mode)) {
        TRY(make_owned_folders(destination_));
        continue;
      }
      const bool is_renamed = rest->empty() && !is_into_folder_;
      const fs::path target =
          is_renamed ? destination_ : destination_ / (rest->empty() ? member.path.filename() : *rest);
      if (target == written) continue;
      if (std::exchange(was_renamed_, was_renamed_ || is_renamed) || (is_renamed && leads_to_folder(target)))
        return fail(Code::invalid, "with several sources, the destination must be a folder that ends in '/'");
      TRY(context(put(member, target, written), "copy to ", target));
      written = target;
    }
    if (written) placed_.emplace(member.path, *written);
    return {};
  }

  Status finish() const {
    for (const SourcePattern& pattern : patterns_) TRY(pattern.require_match());
    return request_.sources.size() == 1 && was_renamed_ ? Status() : make_owned_folders(destination_);
  }

 private:
  Status make_owned_folders(const fs::path& folder) const {
    if (leads_to_folder(folder)) return {};
    TRY(make_owned_folders(folder.parent_path()));
    TRY(check(::mkdir(folder.c_str(), 0755), "make the folder ", folder));
    return check(::chown(folder.c_str(), owner_.uid, owner_.gid), "chown ", folder);
  }

  // An archive's bytes can be read once, so a second copy is made from the first.
  Status put(const TarMember& member, const fs::path& target,
             const std::optional<fs::path>& first_copy) const {
    if (S_ISDIR(member.status.st_mode)) {
      TRY(make_owned_folders(target));
      return TRY(stat_path(target)).symlink_target ? Status() : set_metadata(member, target);
    }
    TRY(make_owned_folders(target.parent_path()));
    if (::unlink(target.c_str()) < 0 && errno != ENOENT) return fail_errno("replace it");
    if (!member.hard_link.empty()) {
      const auto original = placed_.find(member.hard_link);
      if (original == placed_.end())
        return fail(Code::invalid, "it is a hard link to ", member.hard_link, ", which is not copied");
      return check(::link(original->second.c_str(), target.c_str()), "link");
    }
    if (S_ISLNK(member.status.st_mode)) {
      TRY(check(::symlink(member.link_target.c_str(), target.c_str()), "link"));
    } else if (first_copy) {
      std::error_code error;
      if (!fs::copy_file(*first_copy, target, error)) return os_failure(error.value(), "copy");
    } else {
      TRY(member.write_to(TRY(open_file(target, O_WRONLY | O_CREAT | O_EXCL))));
    }
    return set_metadata(member, target);
  }

  Status set_metadata(const TarMember& member, const fs::path& target) const {
    const struct stat& status = member.status;
    const bool keeps = request_.keep_owners && request_.owner.empty();
    TRY(check(
        ::lchown(target.c_str(), keeps ? status.st_uid : owner_.uid, keeps ? status.st_gid : owner_.gid),
        "chown"));
    if (!S_ISLNK(status.st_mode))
      TRY(check(::chmod(target.c_str(), request_.mode.value_or(status.st_mode) & ALLPERMS), "chmod"));
    const std::array times{status.st_mtim, status.st_mtim};
    return check(::utimensat(AT_FDCWD, target.c_str(), times.data(), AT_SYMLINK_NOFOLLOW), "set its time");
  }

  const protocol::CopyIn& request_;
  const Account owner_;
  const fs::path destination_;
  const bool is_into_folder_;
  std::vector<SourcePattern> patterns_;
  std::map<std::string, fs::path> placed_;
  bool was_renamed_ = false;
};

}  // namespace

Status copy_from_archive(const protocol::CopyIn& request, const Source& archive) {
  // Only a relative destination needs its user to exist.
  const Account user = TRY(Account::find(request.destination.starts_with('/') ? "root" : request.user));
  Account owner = TRY(Account::find(request.owner.empty() ? "root" : request.owner));
  fs::path destination = TRY(user.resolve(request.destination));
  Copier copier(request, std::move(owner), std::move(destination));
  TRY(for_each_member(archive, [&](const TarMember& member) { return copier.take(member); }));
  return copier.finish();
}

Status copy_to_archive(const protocol::CopyOut& request, const Sink& archive) {
  std::vector<TarTree> trees;
  for (const std::string& source : request.sources) {
    glob_t found{};
    const Undo free_found([&] { ::globfree(&found); });
    ::glob(concat('/', below_root(source)).c_str(), GLOB_PERIOD | GLOB_NOCHECK, nullptr, &found);
    const size_t before = trees.size();
    for (const fs::path path : std::span(found.gl_pathv, found.gl_pathc)) {
      std::error_code missing;
      const fs::path real = fs::canonical(path, missing);
      if (missing || path.filename() == "." || path.filename() == "..") continue;
      trees.push_back(
          {real, fs::path(concat(trees.size())) / (path.has_filename() ? path.filename() : "root")});
    }
    if (trees.size() == before) return fail(Code::not_found, "nothing matches the source ", source);
  }
  return pack_trees(trees, archive);
}

}  // namespace space::guest
