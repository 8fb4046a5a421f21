// Every limit of the product. docs/limits.md is the same table for users.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/clock.h"

namespace space {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;

namespace limits {

// HTTP
inline constexpr size_t kHeaderBytes = 32 * kKiB;
inline constexpr size_t kJsonBodyBytes = 2 * kMiB;
inline constexpr size_t kJsonDepth = 32;
inline constexpr size_t kJsonObjects = 200'000;  // Three bytes, "{},", can become a struct of hundreds.
inline constexpr size_t kConnectionsPerListener = 4096;
inline constexpr size_t kWebSocketMessageBytes = 2 * kMiB;
inline constexpr Duration kHeaderTime = 30s;
inline constexpr Duration kBodyStallTime = 60s;
inline constexpr Duration kIdleConnectionTime = 10min;

// Sandboxes
inline constexpr uint32_t kMaxVcpus = 32;
inline constexpr uint32_t kMinMemoryMib = 256;
inline constexpr uint32_t kMaxMemoryMib = 65536;
inline constexpr uint32_t kMaxDiskMib = 131072;
inline constexpr size_t kNameBytes = 256;
inline constexpr size_t kTemplateNameBytes = 384;
inline constexpr size_t kEnvEntries = 256;
inline constexpr size_t kEnvKeyBytes = 128;
inline constexpr size_t kEnvValueBytes = 8 * kKiB;
inline constexpr size_t kEnvBytes = 64 * kKiB;
inline constexpr size_t kMetadataEntries = 64;
inline constexpr size_t kMetadataKeyBytes = 128;
inline constexpr size_t kMetadataValueBytes = kKiB;
inline constexpr size_t kMetadataBytes = 16 * kKiB;
inline constexpr size_t kLifecycleStages = 100;
inline constexpr size_t kListedPorts = 256;
inline constexpr size_t kQueuedOperations = 64;

// Snapshots
inline constexpr Duration kShortestSnapshotInterval = 5s;
inline constexpr uint32_t kForkChildren = 100;
inline constexpr size_t kComparedFiles = 5'000'000;
inline constexpr size_t kListedDifferences = 100'000;

// Commands and files
inline constexpr size_t kArguments = 4096;
inline constexpr size_t kArgumentBytes = 256 * kKiB;
inline constexpr size_t kPathBytes = 4096;
inline constexpr size_t kExecOutputBytes = 8 * kMiB;
inline constexpr size_t kInlineFileBytes = 16 * kMiB;
inline constexpr size_t kBatchFiles = 256;
inline constexpr size_t kBatchBytes = 3 * kMiB;
inline constexpr size_t kQueuedInputBytes = 4 * kMiB;
inline constexpr size_t kListedEntries = 10000;

// The guest agent
inline constexpr size_t kAgentFrameBytes = 8 * kMiB;
inline constexpr Duration kAgentCallTime = 60s;
inline constexpr size_t kJournalBytes = 16 * kMiB;
inline constexpr size_t kAllJournalsBytes = 32 * kMiB;
inline constexpr size_t kJournalRecordBytes = 64 * kKiB;
inline constexpr size_t kReaderLagBytes = 4 * kMiB;
inline constexpr Duration kReaderGraceTime = 30s;
inline constexpr Duration kEndedProcessTime = 15min;
inline constexpr size_t kEndedProcesses = 128;
inline constexpr size_t kTrackedFiles = 10000;

// API bookkeeping
inline constexpr size_t kPageItems = 1000;
inline constexpr size_t kPageBytes = 8 * kMiB;
inline constexpr Duration kPreferWaitTime = 10min;
inline constexpr size_t kIdempotencyKeyBytes = 1024;
inline constexpr Duration kIdempotencyTime = 24h;
inline constexpr Duration kAttachTokenTime = 5min;
inline constexpr Duration kSessionTime = 24h;
inline constexpr Duration kHistoryTime = 7 * 24h;

}  // namespace limits
}  // namespace space
