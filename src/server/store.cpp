#include "server/store.h"

#include "base/environment.h"

namespace space::server {
namespace {

keys::AwsCredentials aws_credentials() {
  return {.access_key_id = variable("AWS_ACCESS_KEY_ID").value_or(""),
          .secret_access_key = storage::Secret(variable("AWS_SECRET_ACCESS_KEY").value_or("")),
          .session_token = storage::Secret(variable("AWS_SESSION_TOKEN").value_or(""))};
}

}  // namespace

Result<std::unique_ptr<storage::ObjectStore>> open_store(const Settings& settings,
                                                         const launcher::Folders& folders) {
  if (settings.store.empty()) return storage::open_object_store({.location = folders.store});
  if (!settings.store.starts_with("s3://"))
    return fail(Code::invalid, "store must be s3://BUCKET[/PREFIX], or empty for the data folder");
  const keys::AwsCredentials aws = aws_credentials();
  return storage::open_object_store({.location = settings.store,
                                     .endpoint = settings.s3_endpoint,
                                     .region = settings.s3_region,
                                     .access_key_id = aws.access_key_id,
                                     .secret_access_key = aws.secret_access_key,
                                     .session_token = aws.session_token,
                                     .call_time = std::chrono::seconds(settings.s3_timeout_seconds)});
}

keys::KeyRingOptions key_ring_options(const Settings& settings) {
  return {.unwrapped_time = std::chrono::seconds(settings.key_cache_seconds), .aws = aws_credentials()};
}

}  // namespace space::server
