#include "formats/slidesparse/module_converter.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <random>

#include <fmt/core.h>

#include "base/round_to_dtype.h"
#include "formats/bitnet/ternary.h"
#include "formats/slidesparse/prune.h"
#include "formats/slidesparse/sparsegpt.h"
#include "weights/sliding.h"

namespace bitfold::slidesparse {
namespace {

/// Rows pass through as floats in units of their scale, padded with zeros to whole groups.
class ModuleConverter {
 public:
  ModuleConverter(const Conversion& conversion, const EncodeContext& context)
      : settings_(conversion.settings),
        pattern_(settings_.pattern),
        dtype_(*settings_.dtype),
        module_(conversion.module),
        weight_(*module_.weight),
        codes_(is_dense_float(weight_.dtype) ? nullptr : conversion.quantized),
        rows_(codes_ != nullptr ? codes_->rows() : weight_.rows()),
        columns_(weight_.columns()),
        seed_(conversion.seed),
        context_(context) {
    if (codes_ == nullptr && settings_.ternary) {
      const bool is_master =
          conversion.quantized != nullptr && conversion.quantized->dtype() != weight_.dtype;
      ternary_factor_ = is_master ? bitnet::ternary_factor(weight_, context.runtime.pool)
                                  : bitnet::ternary_factor_unless_rounded(weight_, context.runtime.pool);
    } else if (codes_ == nullptr && is_scaled(dtype_)) {
      row_scales_.resize(rows_);
    }
    if (!settings_.prunes()) return;
    if (settings_.mode == PruningMode::Wanda) {
      for (const float square : context.statistics->mean_squares) input_norms_.push_back(std::sqrt(square));
    } else if (settings_.mode == PruningMode::SparseGpt) {
      Settings grid = settings_;
      grid.ternary |= has_ternary_codes();
      sparsegpt_.emplace(grid, *context.statistics, context.runtime);
    }
  }

  ConversionOutcome run() {
    std::atomic<size_t> sparse_groups = 0;
    context_.runtime.pool.for_each_run(rows_, chunk_rows(), [&](size_t first, size_t count) {
      thread_local Matrix chunk;
      chunk.reshape(count, pattern_.padded_columns(columns_));
      fill_pruned(first, chunk);
      sparse_groups += write_rows(first, chunk);
      if (context_.rounded.rows > 0) decode(first, chunk);
    });
    write_scales();
    return {static_cast<double>(sparse_groups) / static_cast<double>(rows_ * pattern_.groups(columns_)),
            sparsegpt_ ? sparsegpt_->notes() : std::vector<std::string>{}};
  }

 private:
  /// Such weights must stay ternary, although their type could hold others.
  bool has_ternary_codes() const {
    const auto magnitudes =
        codes_ != nullptr ? codes_->ternary_magnitudes(context_.runtime.pool) : std::nullopt;
    return magnitudes && std::ranges::all_of(*magnitudes, [](float size) { return size == 0 || size == 1; });
  }

  size_t chunk_rows() const { return sparsegpt_ ? ErrorFeedback::kStripRows : rows_per_chunk(module_); }

  void fill_pruned(size_t first_row, Floats chunk) {
    const bool by_keys = settings_.prunes() && !sparsegpt_;
    std::vector<float> keys(chunk.columns);
    for (size_t i = 0; i < chunk.rows; ++i) {
      const std::span<float> row = chunk.row(i);
      const std::span<float> values = row.first(columns_);
      std::ranges::fill(row.subspan(columns_), 0.0F);
      read_row(first_row + i, values);
      if (by_keys) rank(first_row + i, values, keys);
      scale_row(first_row + i, values);
      if (by_keys) (settings_.ternary ? prune_ternary_row : prune_row)(pattern_, row, keys);
    }
    if (sparsegpt_) sparsegpt_->prune(chunk.slice_columns(0, columns_));
  }

  void read_row(size_t row, std::span<float> values) const {
    if (codes_ == nullptr) return weight_.read_rows(row, values);
    thread_local Buffer<std::byte> buffer;
    codes_->read_row(row, buffer.scratch(codes_->row_bytes()));
    widen_codes(codes_->dtype(), buffer.data(), values);
  }

  /// The weights with the smallest keys go.
  void rank(size_t row, std::span<const float> values, std::span<float> keys) const {
    if (settings_.mode == PruningMode::Random) {
      std::mt19937_64 generator(seed_ + row);
      for (float& key : keys.first(columns_)) key = static_cast<float>(1 + (generator() >> 40));
      return;
    }
#pragma omp simd
    for (size_t i = 0; i < values.size(); ++i) keys[i] = std::abs(values[i]);
    for (size_t i = 0; i < input_norms_.size(); ++i) keys[i] *= input_norms_[i];
  }

  void scale_row(size_t row, std::span<float> values) {
    if (codes_ != nullptr) return;
    if (settings_.ternary) return bitnet::ternarize(values, ternary_factor_);
    const float peak = magnitude_range(DType::F32, std::as_bytes(values)).largest;
    if (!std::isfinite(peak)) weight_.fail_not_finite(row);
    if (row_scales_.empty()) return;
    const float exact_scale = std::max(peak / largest_code(dtype_), std::numeric_limits<float>::min());
    // Small float16 scales are coarse, and one that rounded down would clip the row.
    const float margin = settings_.scale_dtype == DType::F16 ? 0x1p-24F : 0;
    const float scale = row_scales_[row] = round_to_dtype(settings_.scale_dtype, exact_scale + margin);
    if (!std::isfinite(scale)) {
      weight_.fail(
          fmt::format("has a row, {}, whose scale {} cannot hold", row, dtype_name(settings_.scale_dtype)),
          "use a wider --dtype");
    }
    float* weights = values.data();
#pragma omp simd
    for (size_t i = 0; i < values.size(); ++i) weights[i] /= scale;
  }

  /// Returns how many groups have the pattern.
  size_t write_rows(size_t first_row, Floats chunk) const {
    const size_t width = dtype_size(dtype_);
    const size_t stored_columns = settings_.skip_slide ? columns_ : pattern_.slid_columns(columns_);
    thread_local Buffer<std::byte> buffer;
    const Bytes stored = buffer.scratch(chunk.rows * stored_columns * width);
    std::vector<std::byte> unslid(columns_ * width);
    size_t sparse_groups = 0;
    for (size_t i = 0; i < chunk.rows; ++i) {
      const Bytes target = stored.subspan(i * stored_columns * width, stored_columns * width);
      const Bytes dense = settings_.skip_slide ? target : unslid;
      narrow_to_codes(dtype_, chunk.row(i).first(columns_), dense.data());
      sparse_groups += count_sparse_groups(pattern_, dtype_, dense);
      if (!settings_.skip_slide && !slide_row(pattern_, dtype_, dense, target)) {
        weight_.fail(fmt::format("is not {} in row {}, so the slide would drop a weight", pattern_.name(),
                                 first_row + i),
                     "let bitfold prune it: use neither --skip-prune nor a --like that skips pruning");
      }
    }
    write_stored(first_row * stored_columns, stored);
    return sparse_groups;
  }

  void decode(size_t first_row, ConstFloats chunk) const {
    for (size_t row = first_row; row < first_row + chunk.rows; ++row) {
      const float scale = codes_ != nullptr     ? codes_->scale(row)
                          : settings_.ternary   ? 1 / ternary_factor_
                          : row_scales_.empty() ? 1
                                                : row_scales_[row];
      std::ranges::transform(chunk.row(row - first_row).first(columns_), context_.rounded.row(row).begin(),
                             [&](float code) { return scale * code; });
    }
  }

  void write_stored(size_t first_element, ConstBytes stored) const {
    const std::string name = module_.name + ".weight";
    const size_t width = dtype_size(dtype_);
    if (!settings_.compress) return context_.writer.write_bytes(name, first_element * width, stored);
    std::vector<std::byte> values(stored.size() / 2);
    std::vector<std::byte> lanes(stored.size() / width / kWindowSize);
    compress_row(dtype_, stored, values, lanes);
    context_.writer.write_bytes(name, first_element / 2 * width, values);
    context_.writer.write_bytes(module_.name + kLanesSuffix, first_element / kWindowSize, lanes);
  }

  void write_scales() const {
    const std::string name = module_.name + ScaledRows::kScaleSuffix;
    if (codes_ != nullptr) {
      const std::vector<float> scales = codes_->scales();
      context_.writer.write_floats(name, 0, std::span(scales).first(codes_->stored_scales()->elements()));
    } else if (settings_.ternary) {
      context_.writer.write_floats(name, 0, std::array{1 / ternary_factor_});
    } else if (!row_scales_.empty()) {
      context_.writer.write_floats(name, 0, row_scales_);
    }
  }

  const Settings& settings_;
  const Sparsity pattern_;
  const DType dtype_;
  const Module& module_;
  const Tensor& weight_;
  /// Null unless the source already has codes and scales.
  const ScaledRows* codes_;
  const size_t rows_;
  const size_t columns_;
  const uint64_t seed_;
  const EncodeContext& context_;

  float ternary_factor_ = 0;
  std::vector<float> row_scales_;
  std::vector<float> input_norms_;
  std::optional<SparseGpt> sparsegpt_;
};

}  // namespace

std::vector<TensorSpec> output_tensors(const Settings& settings, const Layer& layer) {
  const size_t columns = settings.skip_slide ? layer.columns : settings.pattern.slid_columns(layer.columns);
  std::vector<TensorSpec> tensors = {
      {layer.module + ".weight", *settings.dtype, {layer.rows, settings.compress ? columns / 2 : columns}}};
  if (settings.compress) {
    tensors.push_back({layer.module + kLanesSuffix, DType::U8, {layer.rows, columns / kWindowSize}});
  }
  if (is_scaled(*settings.dtype)) {
    tensors.push_back({layer.module + ScaledRows::kScaleSuffix, settings.scale_dtype,
                       settings.ternary ? Shape{1} : Shape{layer.rows, 1}});
  }
  return tensors;
}

ConversionOutcome convert_module(const Conversion& conversion, const EncodeContext& context) {
  return ModuleConverter(conversion, context).run();
}

}  // namespace bitfold::slidesparse
