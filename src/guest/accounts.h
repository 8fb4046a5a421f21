// The guest's users, read straight from /etc/passwd and /etc/group: a static program cannot load NSS.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>

#include "base/files.h"

namespace space::guest {

inline constexpr size_t kAccountTableBytes = size_t{16} << 20;

struct Account {
  std::string name;
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
  fs::path home = "/";
  std::string shell = "/bin/sh";

  // "user" or "user:group", each a name or a number. Root and numbers need no entry.
  static Result<Account> find(std::string_view who, const fs::path& etc = "/etc");
  // The same, from the text of those two files.
  static Result<Account> find_in(std::string_view who, std::string users, std::string groups);

  // Makes "~" and relative paths start at the home.
  Result<fs::path> resolve(std::string_view path) const;
  Result<fs::path> resolve(std::string_view path, const std::function<bool(const fs::path&)>& is_link) const;
};

// Ids without a name are spelled as numbers.
class OwnerNames {
 public:
  OwnerNames();

  std::string user(uid_t uid) const;
  std::string group(gid_t gid) const;

 private:
  std::map<uid_t, std::string> users_;
  std::map<gid_t, std::string> groups_;
};

// Until dropped, the calling thread alone uses files as the account does, and what it makes is the account's.
class ActingAs {
 public:
  ActingAs(const Account& account, bool with_root_rights);
  ActingAs(const ActingAs&) = delete;
  ActingAs& operator=(const ActingAs&) = delete;
  ~ActingAs();

 private:
  bool switched_;
};

}  // namespace space::guest
