#pragma once

#include "text/byte_range.h"
#include "text/jinja/budget.h"

namespace bitfold::jinja {

/// Text that knows which of its bytes are foreign: given to the template, and not written by it. However a
/// template cuts and joins a message, what is left of it can be told from the template's own words.
class TracedText {
 public:
  TracedText() = default;
  explicit TracedText(Text bytes, bool is_foreign = false);

  std::string_view bytes() const { return bytes_; }
  std::span<const ByteRange> foreign() const { return foreign_; }
  void reserve(size_t size) { bytes_.reserve(size); }

  /// Appends text of the template's own.
  TracedText& operator+=(std::string_view own);
  TracedText& operator+=(char own) { return *this += std::string_view(&own, 1); }
  TracedText& operator+=(const TracedText& other) { return append(other, other.bytes()); }

  /// In these two, `part` is a view into the bytes of `source`, which is another object.
  TracedText& append(const TracedText& source, std::string_view part);
  /// Appends `spelling` in place of `part`. It is foreign if any of `part` is.
  TracedText& append_as(std::string_view spelling, const TracedText& source, std::string_view part);

 private:
  ByteRange range_of(std::string_view part) const;
  void mark_foreign(ByteRange range);

  Text bytes_;
  Vector<ByteRange> foreign_;
};

}  // namespace bitfold::jinja
