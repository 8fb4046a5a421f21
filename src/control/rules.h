// What a request must keep to, whichever API it came through. Each fails with invalid, and names the field.
#pragma once

#include "node/records.h"

namespace space::control {

Failure invalid_field(std::string_view field, std::string_view problem);

// At most `limit` bytes, and no NUL.
Status check_text(std::string_view field, std::string_view text, size_t limit);
Status check_path(std::string_view field, std::string_view path);
Status check_environment(const protocol::Environment& env);
Status check_metadata(const json::object& metadata);
Status check_resources(const node::Resources& resources, uint64_t image_bytes);
Status check_lifecycle(const node::Lifecycle& lifecycle);
Status check_rolling(const node::RollingPolicy& policy);
Status check_command(const protocol::Command& command);
Status check_signal(int64_t signal);
Status check_label(std::string_view label);

}  // namespace space::control
