// Our records in SPACE's shapes.
#pragma once

#include "sandboxes/guest/sessions.h"

namespace space::api::native {

json::value text_or_null(const std::string& text);
json::value view(const std::optional<Timestamp>& time);
json::object view(const sandboxes::SandboxRecord& sandbox);
json::object view(const snapshots::SnapshotRecord& snapshot);
json::object view(const sandboxes::Exposure& exposure);
json::object view(const sandboxes::Operation& operation);
json::object view(const sandboxes::Session& session);
json::object view(const gateway::EgressRecord& record);
json::object view(const protocol::Process& process);
json::object view(const protocol::FileEntry& entry);

// When its idle timeout will run out, if it has one and nothing uses it.
std::optional<Timestamp> idle_expiry(const sandboxes::SandboxRecord& sandbox);

// Whichever of those fits, as a value.
inline constexpr auto kView = [](const auto& item) { return view(item); };

}  // namespace space::api::native
