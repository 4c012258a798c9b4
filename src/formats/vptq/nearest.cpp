#include "formats/vptq/nearest.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <numeric>

#include "base/arithmetic.h"

namespace bitfold::vptq {
namespace {

constexpr size_t kMostScannedWhole = 1024;
constexpr size_t kLeastCellSize = 32;
constexpr size_t kCellRounds = 3;
constexpr size_t kQueriesPerTask = 512;

using Cells = std::vector<std::vector<uint32_t>>;

/// A cell has more neighbours in more dimensions.
size_t cells_to_scan(size_t vector_len) { return std::min(vector_len + 4, Nearest::kMaxMatches); }

Matrix centres_of(const Cells& cells, ConstFloats centroids) {
  Matrix centres(cells.size(), centroids.columns);
  for (size_t cell = 0; cell < cells.size(); ++cell) {
    const float share = 1 / static_cast<float>(cells[cell].size());
    for (const uint32_t member : cells[cell]) {
      for (size_t i = 0; i < centroids.columns; ++i) centres.row(cell)[i] += share * centroids.row(member)[i];
    }
  }
  return centres;
}

/// A few rounds of k-means. No cell is empty.
Cells cut_into_cells(ConstFloats centroids, Runtime& runtime) {
  Cells cells(std::min(centroids.rows / kLeastCellSize, kMostScannedWhole));
  for (size_t cell = 0; cell < cells.size(); ++cell) {
    cells[cell] = {static_cast<uint32_t>(cell * centroids.rows / cells.size())};
  }
  std::vector<uint32_t> homes(centroids.rows);
  for (size_t round = 0; round < kCellRounds; ++round) {
    const Nearest centres(centres_of(cells, centroids), runtime);
    runtime.pool.for_each_run(homes.size(), kQueriesPerTask, [&](size_t first, size_t count) {
      for (size_t i = first; i < first + count; ++i) homes[i] = centres.find(centroids.row(i).data()).index;
    });
    for (std::vector<uint32_t>& cell : cells) cell.clear();
    for (uint32_t i = 0; i < homes.size(); ++i) cells[homes[i]].push_back(i);
    std::erase_if(cells, [](const std::vector<uint32_t>& cell) { return cell.empty(); });
  }
  return cells;
}

}  // namespace

Nearest::Nearest(ConstFloats centroids, Runtime& runtime) : kernels_(&vptq_search_kernels(runtime.isa)) {
  if (centroids.rows <= kMostScannedWhole) {
    std::vector<uint32_t> all(centroids.rows);
    std::iota(all.begin(), all.end(), 0);
    fill_panels(centroids, {&all, 1});
    return;
  }
  const Cells cells = cut_into_cells(centroids, runtime);
  centres_ = std::make_unique<Nearest>(centres_of(cells, centroids), runtime);
  fill_panels(centroids, cells);
}

void Nearest::fill_panels(ConstFloats centroids, std::span<const std::vector<uint32_t>> cells) {
  uint32_t panel_count = 0;
  for (const std::vector<uint32_t>& cell : cells) {
    cells_.push_back({panel_count, static_cast<uint32_t>(ceil_div(cell.size(), kPanelSlots))});
    panel_count += cells_.back().count;
  }
  const size_t panel_values = (centroids.columns + 1) * kPanelSlots;
  values_ = Buffer<float>(panel_count * panel_values);
  indices_.resize(std::bit_ceil(panel_count * kPanelSlots));
  panels_ = {values_.data(), centroids.columns, static_cast<uint32_t>(indices_.size() - 1)};

  for (size_t panel = 0; panel < panel_count; ++panel) {
    std::fill_n(&values_[panel * panel_values], kPanelSlots, std::numeric_limits<float>::infinity());
  }
  for (size_t cell = 0; cell < cells.size(); ++cell) {
    for (size_t slot = cells_[cell].first * kPanelSlots; const uint32_t member : cells[cell]) {
      const std::span<const float> centroid = centroids.row(member);
      float* values = &values_[slot / kPanelSlots * panel_values + slot % kPanelSlots];
      values[0] = std::inner_product(centroid.begin(), centroid.end(), centroid.begin(), 0.0F);
      for (size_t i = 0; i < centroid.size(); ++i) values[(i + 1) * kPanelSlots] = -2 * centroid[i];
      indices_[slot++] = member;
    }
  }
}

void Nearest::find(const float* query, std::span<Match> matches) const {
  std::span<const PanelRun> runs = cells_;
  std::array<PanelRun, kMaxMatches> near_runs;
  if (centres_) {
    std::array<Match, kMaxMatches> near_cells;
    const size_t count = std::min(cells_to_scan(panels_.vector_len), cells_.size());
    centres_->find(query, {near_cells.data(), count});
    for (size_t i = 0; i < count; ++i) near_runs[i] = cells_[near_cells[i].index];
    runs = {near_runs.data(), count};
  }
  std::array<int32_t, kMaxMatches> keys;
  kernels_->scan(panels_, runs, query, {keys.data(), matches.size()});
  for (size_t i = 0; i < matches.size(); ++i) {
    const auto key = static_cast<uint32_t>(keys[i]);
    matches[i] = {indices_[key & panels_.slot_mask], std::bit_cast<float>(key & ~panels_.slot_mask)};
  }
}

}  // namespace bitfold::vptq
