#include "backends/cpu/products/compact_codes.h"

#include <bit>
#include <cstring>
#include <map>
#include <mutex>

#include "base/weight_buffer.h"

namespace bitfold {
namespace {

constexpr uint32_t kMagnitudeBits = 0x77777777;

uint32_t step_at(const uint8_t* codes) {
  uint32_t word = 0;
  std::memcpy(&word, codes, sizeof word);
  return word;
}

std::array<uint32_t, Compaction::kRunLines> ternary_words(const uint8_t* codes) {
  constexpr size_t kSteps = 2 * Compaction::kRunLines;
  std::array<uint32_t, Compaction::kRunLines> words{};
  for (size_t first = 0; first < kSteps; first += Compaction::kDigits) {
    uint32_t numbers = 0;  // four of them, each below 243
    for (size_t step = first; step < first + Compaction::kDigits; ++step)
      numbers = 3 * numbers + (step < kSteps ? step_at(codes + step * kGroupColumns) : 0);
    for (size_t shift = 0; shift < 32; shift += 8)
      words[first / Compaction::kDigits] |= ((numbers >> shift & 0xFF) * 256 + 242) / 243 << shift;
  }
  return words;
}

}  // namespace

CompactCodes::CompactCodes(const BlockTerm& term, size_t rows, size_t columns, Runtime& runtime)
    : kernels_(compact_kernels(runtime.isa)),
      runs_(columns / Compaction::kRunColumns),
      layout_{term.layout.groups_per_block()} {
  if (!term.lattice.points.empty()) index_points(term.lattice);
  layout_.run_bytes = layout_.factor_bytes() + layout_.lines() * kLineBytes;
  panels_ = weight_buffer<uint8_t>(ceil_div(rows, kPanelRows) * runs_ * layout_.run_bytes, runtime.pool);
}

void CompactCodes::index_points(const Lattice& lattice) {
  const std::span<const uint32_t> points = lattice.points;
  layout_ = {layout_.run_groups, points.data(), std::bit_width(points.size() - 1), lattice.columns,
             lattice.shared_sign};
  point_bytes_ = Buffer<uint8_t>(2 * points.size());
  layout_.point_bytes = point_bytes_.data();
  for (size_t i = 0; i < point_bytes_.size(); ++i)
    point_bytes_[i] = static_cast<uint8_t>(folded(points[i % points.size()]) >> i / points.size() * 8);

  static std::mutex mutex;
  static std::map<const uint32_t*, std::vector<uint16_t>> indices_of_lattices;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = indices_of_lattices.try_emplace(points.data(), UINT16_MAX + 1);
  for (size_t i = 0; is_new && i < points.size(); ++i)
    entry->second[folded(points[i])] = static_cast<uint16_t>(i);
  indices_ = entry->second.data();
}

CompactCodes::Words CompactCodes::lattice_words(const uint8_t* codes) const {
  Words words{};
  const size_t pairs = layout_.pairs();
  const auto put_point = [&](size_t number, uint32_t point) {
    const uint32_t index = indices_[folded(point)];
    const size_t pair = number / 2;
    const size_t half = number % 2 * 16;
    words[pair / 2] |= (index & 0xFF) << (half + pair % 2 * 8);
    for (size_t bit = 8; bit < layout_.index_bits; ++bit)
      words[(bit * pairs + pair) / 16] |= (index >> bit & 1) << (half + pair % 2 * 8 + pair / 2 % 8);
  };
  uint32_t* signs = &words[layout_.first_sign_line()];
  for (size_t line = 0; line < Compaction::kRunLines; ++line, codes += 8) {
    const uint32_t word = step_at(codes) | step_at(codes + kGroupColumns) << 4;
    if (layout_.point_columns == 8) {
      put_point(line, word & kMagnitudeBits);
    } else {
      put_point(2 * line, word & 0x07070707);
      put_point(2 * line + 1, word >> 4 & 0x07070707);
    }
    if (layout_.shared_sign) {
      *signs |= (word >> 3 & 1) << line;
    } else {
      signs[line / 4] |= (word & ~kMagnitudeBits) >> (3 - line % 4);
    }
  }
  return words;
}

void CompactCodes::pack_row(const BlockRow& row, size_t index) {
  const size_t lane = index % kPanelRows;
  uint8_t* panel = &panels_[index / kPanelRows * runs_ * layout_.run_bytes];
  for (size_t run = 0; run < row.scales.size(); ++run, panel += layout_.run_bytes) {
    const Float16 scale = Float16::from(row.scales[run]);
    std::memcpy(panel + lane * sizeof scale, &scale, sizeof scale);
    const int8_t* multipliers = &row.multipliers[run * layout_.run_groups];
    for (size_t pair = 0; pair < layout_.run_groups / 2; ++pair) {
      panel[Compaction::kScaleBytes + pair * kPanelRows + lane] =
          static_cast<uint8_t>(multipliers[2 * pair] / 2 | multipliers[2 * pair + 1] / 2 << 4);
    }
    const uint8_t* codes = &row.codes[run * Compaction::kRunColumns];
    const Words words = layout_.points == nullptr ? ternary_words(codes) : lattice_words(codes);
    for (size_t line = 0; line < layout_.lines(); ++line)
      std::memcpy(panel + layout_.factor_bytes() + line * kLineBytes + lane * kGroupColumns, &words[line], 4);
  }
}

}  // namespace bitfold
