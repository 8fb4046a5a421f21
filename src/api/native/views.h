// Our records in SPACE's shapes.
#pragma once

#include "control/sessions.h"

namespace space::api::native {

json::value text_or_null(const std::string& text);
json::value view(const std::optional<Timestamp>& time);
json::object view(const node::SandboxRecord& sandbox);
json::object view(const node::SnapshotRecord& snapshot);
json::object view(const node::Exposure& exposure);
json::object view(const control::Operation& operation);
json::object view(const control::Session& session);
json::object view(const gateway::EgressRecord& record);
json::object view(const protocol::Process& process);
json::object view(const protocol::FileEntry& entry);

// When its idle timeout will run out, if it has one and nothing uses it.
std::optional<Timestamp> idle_expiry(const node::SandboxRecord& sandbox);

}  // namespace space::api::native
