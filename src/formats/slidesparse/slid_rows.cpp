#include "formats/slidesparse/slid_rows.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/buffer.h"
#include "weights/sliding.h"

namespace bitfold::slidesparse {

SlidRows::SlidRows(const Checkpoint& checkpoint, const std::string& module, const std::optional<Slide>& slide)
    : ScaledRows(checkpoint, module), lanes_(checkpoint.find(module + kLanesSuffix)) {
  if (lanes_ == nullptr)
    lanes_ = checkpoint.find(module + ".weight_compress_meta");  // the standalone script's
  if (lanes_ != nullptr) {
    claim(lanes_->expect_dtype(DType::U8).expect_shape({rows(), weight().columns() / kZeros}));
    weight().expect_shape({rows(), lanes_->columns() * kZeros});
  }
  const size_t stored = stored_columns();
  set_columns(slide ? slide->columns : stored);
  if (!slide) return;
  if (columns() > stored || slide->pattern.slid_columns(columns()) != stored) {
    weight().fail(fmt::format("has {} columns, which is not a {} slide of {}", stored, slide->pattern.name(),
                              columns()),
                  "check that the weights, the config and slidesparse_config.json belong to one model");
  }
  slide_ = slide->pattern;
}

void SlidRows::read_row(size_t row, Bytes codes) const {
  const ConstBytes stored = expanded_row(row);
  if (!slide_) {
    std::ranges::copy(stored, codes.begin());
  } else if (!unslide_row(*slide_, dtype(), stored, codes)) {
    fail_row(row, fmt::format("is not a {} slide of {} columns", slide_->name(), columns()));
  }
}

void SlidRows::check_windows(size_t row) const {
  if (count_sparse_groups({kWindowSize}, dtype(), expanded_row(row)) == stored_columns() / kWindowSize)
    return;
  fail_row(row, "has more than two weights in a window");
}

/// The result lives until this thread's next call.
ConstBytes SlidRows::expanded_row(size_t row) const {
  const ConstBytes stored = stored_row(row);
  if (!is_compressed()) return stored;
  thread_local Buffer<std::byte> buffer;
  const Bytes expanded = buffer.scratch(2 * stored.size());
  if (!expand_row(dtype(), stored, {lanes_->row_data(row), lanes_->row_data(row + 1)}, expanded)) {
    fail_row(row, "has two weights in one lane");
  }
  return expanded;
}

}  // namespace bitfold::slidesparse
