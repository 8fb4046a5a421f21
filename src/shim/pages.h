// gVisor saves pages one after another, so that one more page shifts all the rest and no chunk is stored
// twice alike. We keep each page at its own offset, and pack them only to restore.
#pragma once

#include <vector>

#include "base/files.h"
#include "shim/messages.h"

namespace space::shim {

inline constexpr size_t kLargestMapBytes = size_t{256} << 20;

// The spans that gVisor will read, in order. `map` begins with its record of one memory file: a 64-bit length
// and a MemoryFileMetadataProto. A hostile kernel may have written it.
Result<std::vector<Span>> saved_spans(std::string_view map, uint64_t file_bytes);

// Appends to `into`, sharing blocks where both files allow it.
Status append_span(int from, Span span, int into);
Status pack_pages(int from, const std::vector<Span>& spans, int into);

}  // namespace space::shim
