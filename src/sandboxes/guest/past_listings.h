// Compares the listings of two disks as they arrive.
#pragma once

#include "protocol/agent_client.h"
#include "protocol/file_walk.h"

namespace space::sandboxes {

struct Difference {
  enum class Change : uint8_t { added, changed, removed };
  BOOST_DESCRIBE_NESTED_ENUM(Change, added, changed, removed)

  std::string path;
  Change change = Change::changed;
  protocol::FileType file_type = protocol::FileType::other;
};
BOOST_DESCRIBE_STRUCT(Difference, (), (path, change, file_type))

struct Differences {
  std::vector<Difference> changes;
  bool truncated = false;
};
BOOST_DESCRIBE_STRUCT(Differences, (), (changes, truncated))

// Depth-first order is byte order with '/' ahead of every other byte.
bool comes_before(std::string_view first, std::string_view second);

Result<Differences> compare_listings(protocol::AgentClient& then, protocol::AgentClient& present,
                                     const protocol::WalkFiles& request);

}  // namespace space::sandboxes
