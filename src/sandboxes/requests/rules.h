// What a request must keep to, whichever API it came through. Each fails with invalid, and names the field.
#pragma once

#include "base/fields.h"
#include "sandboxes/state/record.h"

namespace space::sandboxes {

Status check_path(std::string_view field, std::string_view path);
Status check_environment(const protocol::Environment& env);
Status check_lifecycle(const Lifecycle& lifecycle);
Status check_rolling(const RollingPolicy& policy);
Status check_command(const protocol::Command& command);
Status check_signal(int64_t signal);
Status check_label(std::string_view label);

}  // namespace space::sandboxes
