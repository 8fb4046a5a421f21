// The bodies of requests and replies, within bounds of memory.
#pragma once

#include "http/server.h"
#include "protocol/agent_client.h"

namespace space::api {

// Moves files between a request and a guest, one frame at a time, so that memory does not grow with size.
// Each borrows what it is given.
ByteSource source_of(std::string_view bytes);
ByteSource body_of(http::Exchange& exchange);

struct Uploaded {
  uint64_t bytes = 0;
  protocol::FileEntry entry;
};

// Each takes a call that has just been begun: a WriteFile or WriteArchive, then a ReadFile or ReadArchive.
Result<Uploaded> upload(protocol::AgentClient::Dialogue call, const ByteSource& source);
// A failure after the first bytes cuts the connection, so that part of a file is never taken for all of it.
Status download(protocol::AgentClient::Dialogue call, http::Exchange& exchange,
                std::string_view content_type);
// The same, with the status and headers that `describe` gives once the first bytes have come.
using DescribeDownload = std::function<http::Response(const protocol::FileEntry&, bool is_empty)>;
Status download(protocol::AgentClient::Dialogue call, http::Exchange& exchange,
                const DescribeDownload& describe);
http::Response download_head(std::string_view content_type);

// JSON takes up to fifty times its text's size once it is parsed, so that is reserved first.
// A generous estimate of the bytes that the parsed value, and a struct that is read from it, take.
size_t parsed_size_of(std::string_view text);

// `memory` must be empty, and is to be kept for as long as the value or what is read from it.
Result<json::value> parse_body(http::Exchange& exchange, std::string_view text, http::Shares::Part& memory);

}  // namespace space::api
