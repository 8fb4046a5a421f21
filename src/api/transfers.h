// Moves files between a request and a guest, one frame at a time, so that memory does not grow with size.
#pragma once

#include "http/server.h"
#include "protocol/agent_client.h"

namespace space::api {

// Fills the buffer with the next bytes, and gives 0 at their end.
using Source = std::function<Result<size_t>(std::span<char>)>;

// Each borrows what it is given.
Source source_of(std::string_view bytes);
Source body_of(http::Exchange& exchange);

struct Upload {
  uint64_t bytes = 0;
  protocol::FileEntry entry;
};

// Each takes a call that has just been begun: a WriteFile or WriteArchive, then a ReadFile or ReadArchive.
Result<Upload> upload(protocol::AgentClient::Dialogue call, const Source& source);
// A failure after the first bytes cuts the connection, so that part of a file is never taken for all of it.
Status download(protocol::AgentClient::Dialogue call, http::Exchange& exchange,
                std::string_view content_type);
// The same, with the status and headers that `describe` gives once the first bytes have come.
using DescribeDownload = std::function<http::Response(const protocol::FileEntry&, bool is_empty)>;
Status download(protocol::AgentClient::Dialogue call, http::Exchange& exchange,
                const DescribeDownload& describe);
http::Response download_head(std::string_view content_type);

}  // namespace space::api
