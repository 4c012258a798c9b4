#include "text/jinja/traced_text.h"

namespace bitfold::jinja {

TracedText::TracedText(Text bytes, bool is_foreign) : bytes_(std::move(bytes)) {
  if (is_foreign) mark_foreign({0, bytes_.size()});
}

TracedText& TracedText::operator+=(std::string_view own) {
  bytes_ += own;
  return *this;
}

TracedText& TracedText::append(const TracedText& source, std::string_view part) {
  if (part.empty()) return *this;
  const auto [start, end] = source.range_of(part);
  const std::span<const ByteRange> ranges = overlapping(source.foreign_, {start, end});
  Budget::spend(ranges.size_bytes() / kCopiedBytesPerStep);
  const size_t offset = bytes_.size();
  for (const ByteRange& range : ranges) {
    mark_foreign({offset + std::max(range.start, start) - start, offset + std::min(range.end, end) - start});
  }
  return *this += part;
}

TracedText& TracedText::append_as(std::string_view spelling, const TracedText& source,
                                  std::string_view part) {
  if (!part.empty() && !overlapping(source.foreign_, source.range_of(part)).empty()) {
    mark_foreign({bytes_.size(), bytes_.size() + spelling.size()});
  }
  return *this += spelling;
}

ByteRange TracedText::range_of(std::string_view part) const {
  const auto start = static_cast<size_t>(part.data() - bytes_.data());
  return {start, start + part.size()};
}

void TracedText::mark_foreign(ByteRange range) {
  if (range.start == range.end) return;
  if (!foreign_.empty() && foreign_.back().end == range.start) {
    foreign_.back().end = range.end;
  } else {
    foreign_.push_back(range);
  }
}

}  // namespace bitfold::jinja
