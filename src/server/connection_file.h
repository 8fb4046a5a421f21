#pragma once

#include "server/settings.h"
#include "tenants/api_keys.h"

namespace space::server {

// The data folder's connection.json: the server's addresses and the operator's first key. It belongs to
// whoever first started the server, and nobody else can read it, not even the server's own user.
class ConnectionFile {
 public:
  // Call as root.
  static Result<ConnectionFile> open(const fs::path& data_dir);

  // Keeps the key that it holds, if the server knows it, and otherwise makes one. Then lets go of the file.
  Status write(const Settings& settings, tenants::ApiKeys& keys);

 private:
  explicit ConnectionFile(Fd file) : file_(std::move(file)) {}

  Fd file_;
};

}  // namespace space::server
