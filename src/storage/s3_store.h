// An object store in an S3 bucket.
#pragma once

#include "storage/object_store.h"

namespace space::storage {

inline constexpr std::string_view kS3Scheme = "s3://";

// Checks the options, and sends nothing yet.
Result<std::unique_ptr<ObjectStore>> open_s3_store(ObjectStoreOptions options);

}  // namespace space::storage
