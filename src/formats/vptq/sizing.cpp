#include "formats/vptq/sizing.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "formats/description.h"
#include "weights/byte_grid.h"

namespace bitfold::vptq {
namespace {

/// The only length that upstream's one-token kernel takes.
constexpr size_t kOutlierVectorLen = 4;
/// Beyond this, a codebook leaves the CPU's cache, and both running and quantizing slow down.
constexpr size_t kMostBudgetedCentroids = 4096;
/// For one module. Any more would save too little beside the dense weight.
constexpr size_t kMostBudgetedBits = 10;

/// Loss over Shannon's bound for Gaussian weights at the same index bits.
struct Inefficiency {
  size_t vector_len;
  double alone;
  double with_residual;
};

/// From an MLP projection of SmolLM2-135M; long vectors alone are extrapolated.
constexpr std::array<Inefficiency, 4> kInefficiencies = {
    {{2, 2.1, 4.0}, {4, 1.7, 2.0}, {6, 1.55, 1.75}, {8, 1.45, 1.65}}};

/// A shape that runs more slowly with AVX-512 VBMI counts as losing so much more. Past 256 centroids a
/// look-up in registers takes four times the instructions, and gathering takes more still.
double handicap_of(const Codec& codec) {
  if (!fits_registers(codec.main_bits(), codec.residual_bits())) return 1.8;
  return codec.centroids > 256 ? 1.2 : 1;
}

/// Those within `largest` whose sizes upstream's kernels take, and whose residual codebook is not the larger.
std::vector<Codec> codecs_within(const Codec& largest) {
  std::vector<Codec> codecs;
  for (size_t centroids = 2; centroids <= largest.centroids; centroids *= 2) {
    for (size_t residuals = 1; residuals <= std::clamp<size_t>(largest.residuals, 1, centroids);
         residuals *= 2) {
      const Codec codec{largest.vector_len, centroids, residuals == 1 ? 0 : residuals};
      if (upstream_has_kernel({2, codec.centroids, codec.residuals})) codecs.push_back(codec);
    }
  }
  return codecs;
}

/// Outliers get a bit a weight more than the other columns, and at most a centroid for each vector.
Codec outlier_codec(const Setting& setting, const Layout& layout) {
  Codec codec = setting.outlier_codec;
  if (codec.centroids == 0) {
    const size_t bits =
        ceil_div(kOutlierVectorLen * layout.codec.field_bits(), layout.codec.vector_len) + kOutlierVectorLen;
    codec = {kOutlierVectorLen, size_t{1} << std::min<size_t>(bits, std::countr_zero(kMaxCentroids))};
  }
  const size_t vectors = ceil_div(layout.rows, codec.vector_len) * layout.outlier_columns;
  codec.centroids = std::min(codec.centroids, std::bit_ceil(vectors));
  return codec;
}

Layout layout_with(const Codec& codec, const Module& module, const Setting& setting) {
  Layout layout{.rows = module.out_features(),
                .columns = module.in_features(),
                .codec = codec,
                .groups = setting.groups,
                .outlier_columns = outlier_columns(setting, module.in_features())};
  layout.permuted = setting.keeps_permutation || layout.groups > 1 || layout.outlier_columns > 0;
  if (layout.outlier_columns > 0) layout.outlier_codec = outlier_codec(setting, layout);
  return layout;
}

bool codebooks_outweigh_indices(const Layout& layout, DType dtype) {
  const Band band = layout.group_band(0);
  return layout.codec.codebook_values() * dtype_size(dtype) >
         band.vector_rows * band.packed_row_words() * sizeof(uint32_t);
}

/// The layouts within `largest` whose codebooks do not outweigh their indices, or else the smallest.
std::vector<Layout> sensible_layouts(const Codec& largest, const Module& module, const Setting& setting) {
  std::vector<Layout> layouts;
  const std::vector<Codec> codecs = codecs_within(largest);
  for (const Codec& codec : codecs) {
    const Layout layout = layout_with(codec, module, setting);
    if (!codebooks_outweigh_indices(layout, module.weight->dtype)) layouts.push_back(layout);
  }
  if (layouts.empty()) {
    const Codec smallest = codecs.empty() ? Codec{largest.vector_len, largest.centroids} : codecs.front();
    layouts.push_back(layout_with(smallest, module, setting));
  }
  return layouts;
}

}  // namespace

Setting setting_of(const Layout& layout) {
  return {layout.codec, layout.groups, layout.outlier_codec,
          100 * static_cast<double>(layout.outlier_columns) / static_cast<double>(layout.columns),
          layout.permuted};
}

size_t outlier_columns(const Setting& setting, size_t columns) {
  constexpr double kRoundingSlack = 1e-6;
  const auto wanted = static_cast<size_t>(std::max(
      0.0, std::ceil(static_cast<double>(columns) * setting.outlier_percent / 100 - kRoundingSlack)));
  return wanted + (columns - wanted) % setting.groups;
}

Layout fitted_layout(const Module& module, const Setting& setting) {
  const Layout asked = layout_with(setting.codec, module, setting);
  if (!codebooks_outweigh_indices(asked, module.weight->dtype) &&
      setting.codec.residuals <= setting.codec.centroids) {
    return asked;
  }
  return std::ranges::min(sensible_layouts(setting.codec, module, setting), {}, [](const Layout& layout) {
    return std::pair(-static_cast<int>(layout.codec.field_bits()), layout.codec.codebook_values());
  });
}

std::vector<Candidate> candidates_for(const Module& module, const Setting& setting, DType dtype) {
  std::vector<Candidate> candidates;
  const auto offer = [&](const Layout& layout, double inefficiency) {
    const double rate =
        static_cast<double>(layout.codec.field_bits()) / static_cast<double>(layout.codec.vector_len);
    // An error that is fed back has to be rounded too, which tells at the fewest bits.
    const double once = inefficiency * std::exp2(-2 * rate);
    candidates.push_back(
        {layout, {layout.scheme(), total_bytes(layout.tensors("", dtype)), once * (1 + once)}});
  };
  if (setting.codec.centroids > 0) {
    offer(fitted_layout(module, setting), 1);
    return candidates;
  }
  std::vector<Inefficiency> lengths(kInefficiencies.begin(), kInefficiencies.end());
  if (setting.codec.vector_len > 0) {
    lengths = {kInefficiencies[std::clamp<size_t>(setting.codec.vector_len / 2, 1, lengths.size()) - 1]};
    lengths[0].vector_len = setting.codec.vector_len;
  }
  for (const auto& [length, alone, with_residual] : lengths) {
    for (const Layout& layout :
         sensible_layouts({length, kMostBudgetedCentroids, kMostBudgetedCentroids}, module, setting))
      offer(layout, (layout.codec.residuals > 0 ? with_residual : alone) * handicap_of(layout.codec));
  }
  std::ranges::sort(candidates, {}, [](const Candidate& candidate) {
    return std::tuple(candidate.width.bytes, candidate.width.distortion, candidate.layout.codec.centroids);
  });
  std::vector<Candidate> frontier;
  for (const Candidate& candidate : candidates) {
    if (!frontier.empty() && 8 * candidate.width.bytes > kMostBudgetedBits * module.weight->elements()) break;
    if (frontier.empty() || candidate.width.distortion < frontier.back().width.distortion)
      frontier.push_back(candidate);
  }
  return frontier;
}

bool upstream_has_kernel(const Codec& codec) {
  const auto among = [](size_t value, std::initializer_list<size_t> values) {
    return std::ranges::count(values, value) > 0;
  };
  return among(codec.vector_len, {2, 4, 6, 8, 12, 16}) &&
         among(codec.main_bits(), {4, 8, 10, 12, 13, 14, 15, 16}) &&
         !among(codec.residual_bits(), {1, 13, 14});
}

}  // namespace bitfold::vptq
