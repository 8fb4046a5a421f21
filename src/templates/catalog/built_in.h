#pragma once

#include "base/cache.h"
#include "base/files.h"
#include "templates/catalog/records.h"

namespace space::templates {

// A template that comes with the program, and that all tenants share. Give it to
// TemplateCatalog::add_built_in before the node starts.
struct BuiltInTemplate {
  std::string description;
  std::vector<std::string> aliases;
  // Its name, default size, user, folder and variables. The digest, "sha256:" and 64 hex digits, must change
  // whenever the disk's recipe or the startup does.
  snapshots::Origin origin;
  snapshots::Startup startup;  // Runs with no network.
  // Gives an ext4 image that the server's user can read. Called on first use, and may take minutes; after a
  // failure, the next use calls it again.
  std::function<Result<fs::path>(const Progress&)> make_disk;
};

}  // namespace space::templates
