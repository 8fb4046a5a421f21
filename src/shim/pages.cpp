#include "shim/pages.h"

#include <sys/sendfile.h>

#include <protozero/pbf_reader.hpp>

namespace space::shim {
namespace {

// The numbers of the fields.
constexpr protozero::pbf_tag_type kAccountedRange = 3;
constexpr protozero::pbf_tag_type kRangeStart = 1;
constexpr protozero::pbf_tag_type kRangeEnd = 2;
constexpr protozero::pbf_tag_type kRangeIsCommitted = 5;

}  // namespace

Result<std::vector<Span>> saved_spans(std::string_view map, uint64_t file_bytes) try {
  constexpr auto kNumber = protozero::pbf_wire_type::varint;
  uint64_t length = 0;
  map.remove_prefix(map.copy(reinterpret_cast<char*>(&length), sizeof length));
  if (length == 0 || length > map.size())
    return fail(Code::corrupt, "the snapshot's map of pages is cut short");
  std::vector<Span> spans;
  uint64_t reached = 0;
  for (protozero::pbf_reader file(protozero::data_view(&map.front(), length));
       file.next(kAccountedRange, protozero::pbf_wire_type::length_delimited);) {
    std::array<uint64_t, kRangeIsCommitted + 1> fields{};
    for (protozero::pbf_reader range = file.get_message(); range.next();) {
      if (range.tag() < fields.size() && range.wire_type() == kNumber) {
        const protozero::pbf_tag_type tag = range.tag();
        fields.at(tag) = range.get_uint64();
      } else {
        range.skip();
      }
    }
    const uint64_t start = fields[kRangeStart];
    const uint64_t end = fields[kRangeEnd];
    if (fields[kRangeIsCommitted] == 0) continue;
    if (start < reached || end <= start || end > file_bytes)
      return fail(Code::corrupt, "the snapshot's map names pages that it does not have");
    if (spans.empty() || start != reached) spans.push_back({start, 0});
    spans.back().length += end - start;
    reached = end;
  }
  return spans;
} catch (const protozero::exception& error) {
  return fail(Code::corrupt, "the snapshot's map of pages is damaged: ", error.what());
}

Status append_span(int from, Span span, int into) {
  auto at = static_cast<off_t>(span.offset);
  while (span.length > 0) {
    ssize_t copied = ::copy_file_range(from, &at, into, nullptr, span.length, 0);
    if (copied < 0 && errno == EXDEV) copied = ::sendfile(into, from, &at, span.length);
    TRY(check(copied, "copy saved pages"));
    if (copied == 0) return fail(Code::corrupt, "a file of the snapshot ends early");
    span.length -= copied;
  }
  return {};
}

Status pack_pages(int from, const std::vector<Span>& spans, int into) {
  for (const Span& span : spans) TRY(append_span(from, span, into));
  return {};
}

}  // namespace space::shim
