#include "formats/vptq/sizing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <queue>

#include "formats/vptq/config.h"

namespace bitfold::vptq {
namespace {

/// The only length that upstream's one-token kernel takes.
constexpr size_t kOutlierVectorLen = 4;
/// Beyond this, a codebook leaves the CPU's cache, and both running and quantizing slow down.
constexpr size_t kMostBudgetedCentroids = 4096;

/// Loss over Shannon's bound for Gaussian weights at the same index bits.
struct Inefficiency {
  size_t vector_len;
  double alone;
  double with_residual;
};

/// From an MLP projection of SmolLM2-135M; long vectors alone are extrapolated.
constexpr std::array<Inefficiency, 4> kInefficiencies = {
    {{2, 2.1, 4.0}, {4, 1.7, 2.0}, {6, 1.55, 1.75}, {8, 1.45, 1.65}}};

/// KL divergence for each weight, with one kind of projection of SmolLM2-135M quantized at a time.
double sensitivity(const Module& module) {
  static const std::map<std::string, double> by_kind = {{"q_proj", 0.5},    {"k_proj", 2.5},
                                                        {"v_proj", 3},      {"o_proj", 0.7},
                                                        {"gate_proj", 0.6}, {"down_proj", 1.2}};
  const auto known = by_kind.find(last_name_part(module.name));
  return known == by_kind.end() ? 1 : known->second;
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

struct Candidate {
  Layout layout;
  double bits = 0;
  double loss = 0;
};

/// From the smallest up, each with less loss than the one before.
std::vector<Candidate> candidates_for(const Module& module, const Setting& setting) {
  std::vector<Inefficiency> lengths(kInefficiencies.begin(), kInefficiencies.end());
  if (setting.codec.vector_len > 0) {
    lengths = {kInefficiencies[std::clamp<size_t>(setting.codec.vector_len / 2, 1, lengths.size()) - 1]};
    lengths[0].vector_len = setting.codec.vector_len;
  }
  std::vector<Candidate> all;
  for (const auto& [length, alone, with_residual] : lengths) {
    for (const Layout& layout :
         sensible_layouts({length, kMostBudgetedCentroids, kMostBudgetedCentroids}, module, setting)) {
      Candidate& candidate = all.emplace_back(Candidate{layout});
      for (const TensorSpec& tensor : layout.tensors("", module.weight->dtype)) {
        candidate.bits += 8 * static_cast<double>(tensor.byte_size());
      }
      const double rate = static_cast<double>(layout.codec.field_bits()) / static_cast<double>(length);
      candidate.loss = sensitivity(module) * static_cast<double>(module.weight->elements()) *
                       (layout.codec.residuals > 0 ? with_residual : alone) * std::exp2(-2 * rate);
    }
  }
  std::ranges::sort(all, {}, [](const Candidate& candidate) {
    return std::tuple(candidate.bits, candidate.loss, candidate.layout.codec.centroids);
  });
  std::vector<Candidate> frontier;
  for (const Candidate& candidate : all) {
    if (frontier.empty() || candidate.loss < frontier.back().loss) frontier.push_back(candidate);
  }
  return frontier;
}

struct Upgrade {
  double gain_per_bit = 0;
  size_t module = 0;
  size_t candidate = 0;

  /// Of equals, the later module goes first: the last layers' errors cost the most.
  auto operator<=>(const Upgrade&) const = default;
};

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

// Every module starts at its smallest, and the upgrade with the best gain a bit is taken until none fits.
std::vector<Layout> budgeted_layouts(std::span<const Module> modules, std::span<const Setting> settings,
                                     double bits) {
  std::vector<std::vector<Candidate>> candidates;
  candidates.reserve(modules.size());
  double spare_bits = 0;
  for (size_t i = 0; i < modules.size(); ++i) {
    candidates.push_back(candidates_for(modules[i], settings[i]));
    spare_bits += bits * static_cast<double>(modules[i].weight->elements()) - candidates[i].front().bits;
  }

  std::vector<size_t> chosen(modules.size());
  std::priority_queue<Upgrade> upgrades;
  const auto offer_upgrade = [&](size_t module) {
    const Candidate& current = candidates[module][chosen[module]];
    Upgrade best{.module = module};
    for (size_t i = chosen[module] + 1; i < candidates[module].size(); ++i) {
      const double added = candidates[module][i].bits - current.bits;
      if (added > spare_bits) break;
      best = std::max(best, {(current.loss - candidates[module][i].loss) / added, module, i});
    }
    if (best.candidate > 0) upgrades.push(best);
  };
  for (size_t module = 0; module < modules.size(); ++module) offer_upgrade(module);
  while (!upgrades.empty()) {
    const auto [gain, module, candidate] = upgrades.top();
    upgrades.pop();
    const double added = candidates[module][candidate].bits - candidates[module][chosen[module]].bits;
    if (added <= spare_bits) {
      spare_bits -= added;
      chosen[module] = candidate;
    }
    offer_upgrade(module);
  }

  std::vector<Layout> layouts;
  layouts.reserve(modules.size());
  for (size_t i = 0; i < modules.size(); ++i) layouts.push_back(candidates[i][chosen[i]].layout);
  return layouts;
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
