#include "model/batch.h"

namespace bitfold {

void Batch::assign(std::span<const Segment> new_segments, const DecoderConfig& config) {
  segments.assign(new_segments.begin(), new_segments.end());
  slots.clear();
  for (const auto& [sequence, length] : segments) {
    for (size_t i = 0; i < length; ++i) slots.push_back({sequence, sequence->length() + i});
  }
  angles.reshape(size(), config.head_dim);
  for (size_t token = 0; token < size(); ++token) {
    config.rope.angles_at(slots[token].position, angles.row(token));
  }

  normed.reshape(size(), config.hidden);
  qkv.reshape(size(), config.query_width() + 2 * config.key_width());
  attended.reshape(size(), config.query_width());
  gate_up.reshape(size(), 2 * config.intermediate);
  update.reshape(size(), config.hidden);
}

}  // namespace bitfold
