// Secrets that are kept in another service. The server reads them with its own credentials, so each tenant is
// held to a prefix of its own, in which "{tenant}" stands for the tenant's id.
#pragma once

#include <optional>

#include "keys/key_provider.h"
#include "storage/object_store.h"

namespace space::keys {

struct SecretSourceOptions {
  // Vault or OpenBao. Without an address, there is none.
  std::string vault_address;
  std::string vault_secret_prefix;  // The API's path, such as "secret/data/spaceport/{tenant}".
  Secret vault_token;

  // AWS Secrets Manager. Without a prefix, there is none.
  std::string aws_secret_prefix;     // Of a secret's name.
  std::string aws_secrets_endpoint;  // By default, that of the secret's region.
  storage::AwsCredentials aws;
};

// One of `vault_path` and `aws_secret_arn`.
struct ExternalSecret {
  std::optional<std::string> vault_path;  // Below the tenant's prefix.
  std::optional<std::string> aws_secret_arn;
  std::optional<std::string> field;  // By default "value" in Vault, and the whole string in AWS.
};
BOOST_DESCRIBE_STRUCT(ExternalSecret, (), (vault_path, aws_secret_arn, field))

// Safe from any thread. No error quotes what a service answered.
class SecretSources {
 public:
  explicit SecretSources(SecretSourceOptions options);

  // Whether the tenant may name it. Sends nothing.
  Status check(const std::string& tenant, const ExternalSecret& secret) const;
  Result<Secret> fetch(const std::string& tenant, const ExternalSecret& secret) const;

 private:
  Result<Secret> from_vault(const std::string& tenant, const std::string& path,
                            const std::string& field) const;
  Result<Secret> from_aws(const std::string& text, const std::optional<std::string>& field) const;

  SecretSourceOptions options_;
};

}  // namespace space::keys
