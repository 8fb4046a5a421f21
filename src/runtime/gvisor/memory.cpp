#include "runtime/gvisor/memory.h"

#include "base/limits.h"
#include "shim/messages.h"

namespace space::runtime::gvisor {

Result<std::vector<Range>> read_spans(const Fd& file, uint64_t limit, uint64_t most_bytes) {
  const Failure impossible = fail(Code::internal, "gVisor saved an impossible map of its memory");
  const uint64_t count = TRY(file_size(file.get())) / sizeof(shim::Span);
  if (count == 0 || count > most_bytes / kPageBytes) return impossible;
  std::vector<shim::Span> spans(count);
  TRY(read_at(file.get(), {reinterpret_cast<char*>(spans.data()), count * sizeof(shim::Span)}, 0));
  std::vector<Range> ranges;
  for (const auto& [offset, length] : spans) {
    const uint64_t reached = ranges.empty() ? 0 : ranges.back().end();
    if (offset < reached || offset > limit || length > limit - offset || (offset | length) % kPageBytes != 0)
      return impossible;
    if (length > most_bytes) return impossible;
    most_bytes -= length;
    ranges.push_back({offset, length});
  }
  return ranges;
}

Status lay_out_pages(const Fd& packed, const std::vector<Range>& spans, MemoryImage& image) {
  const std::vector<Range> held = TRY(image.held_ranges());
  TRY(image.expect(spans));
  TRY(image.warm(held));
  std::vector<bool> is_in_use(image.size() / kPageBytes);
  std::string piece(256 * kKiB, '\0');
  uint64_t taken = 0;
  for (const Range& span : spans) {
    for (uint64_t at = span.offset; at < span.end();) {
      const size_t wanted = std::min(piece.size(), span.end() - at);
      if (TRY(read_at(packed.get(), {piece.data(), wanted}, taken)) != wanted)
        return fail(Code::internal, "gVisor saved too few pages");
      taken += wanted;
      for (size_t page = 0; page < wanted; page += kPageBytes, at += kPageBytes) {
        is_in_use[at / kPageBytes] = true;
        TRY(image.offer_page(at, {&piece[page], kPageBytes}));
      }
    }
  }
  for (const Range& range : held) {
    for (uint64_t at = range.offset; at < range.end(); at += kPageBytes) {
      if (!is_in_use[at / kPageBytes]) TRY(image.offer_page(at, {}));
    }
  }
  return {};
}

}  // namespace space::runtime::gvisor
