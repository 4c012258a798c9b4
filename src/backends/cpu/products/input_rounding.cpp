#include "backends/cpu/products/input_rounding.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/codebook_quantizer.h"
#include "backends/cpu/kernels/vector_kernels.h"
#include "base/buffer.h"
#include "weights/input_kernels.h"

namespace bitfold {
namespace {

class FineRounding final : public InputRounding {
 public:
  explicit FineRounding(Isa isa) : kernels_(vector_kernels(isa)) {}

  int largest_code() const override { return std::numeric_limits<int16_t>::max(); }

  float round(std::span<const float> token, std::span<int16_t> codes) const override {
    // Half of the allowance is kept back for what rounding adds.
    const Magnitudes magnitudes = kernels_.magnitudes(token);
    const auto limit = static_cast<float>(largest_code());
    const float scale = std::max({magnitudes.total / (kMaxTotalMagnitude / 2), magnitudes.largest / limit,
                                  std::numeric_limits<float>::min()});
    kernels_.round_scaled(token, 1 / scale, limit, codes.data());
    return scale;
  }

 private:
  const VectorKernels& kernels_;
};

class PeakRounding final : public InputRounding {
 public:
  explicit PeakRounding(Isa isa) : kernels_(vector_kernels(isa)) {}

  int largest_code() const override { return INT8_MAX; }

  float round(std::span<const float> token, std::span<int16_t> codes) const override {
    const Magnitudes magnitudes = kernels_.magnitudes(token);
    const float factor = INT8_MAX / std::max(magnitudes.largest, RoundByPeak::kLeastPeak);
    kernels_.round_scaled(token, factor, INT8_MAX, codes.data());
    return std::isnan(magnitudes.total) ? magnitudes.total : 1 / factor;
  }

 private:
  const VectorKernels& kernels_;
};

class ScaleRounding final : public InputRounding {
 public:
  ScaleRounding(float scale, Isa isa) : scale_(scale), isa_(isa) {}

  int largest_code() const override { return -INT8_MIN; }
  bool fits_int8() const override { return true; }

  float round(std::span<const float> token, std::span<int16_t> codes) const override {
    input_kernels(isa_).quantize_by_scale(token, scale_, codes.data());
    const float total = vector_kernels(isa_).magnitudes(token).total;
    return std::isnan(total) ? total : scale_;
  }

 private:
  float scale_;
  Isa isa_;
};

/// The result lives until this thread's next call.
std::span<const float> transformed(const InputStage& stage, std::span<const float> token, Isa isa,
                                   float divisor = 1) {
  thread_local Buffer<float> buffer;
  const std::span<float> columns = buffer.scratch(token.size());
  stage.apply_transform(token, columns, isa, divisor);
  return columns;
}

class TransformedRounding final : public InputRounding {
 public:
  TransformedRounding(InputStage stage, std::unique_ptr<const InputRounding> inner, Isa isa)
      : stage_(std::move(stage)), inner_(std::move(inner)), isa_(isa) {}

  int largest_code() const override { return inner_->largest_code(); }
  bool fits_int8() const override { return inner_->fits_int8(); }

  float round(std::span<const float> token, std::span<int16_t> codes) const override {
    return inner_->round(transformed(stage_, token, isa_), codes);
  }

 private:
  InputStage stage_;
  std::unique_ptr<const InputRounding> inner_;
  Isa isa_;
};

class DirectionRounding final : public InputRounding {
 public:
  DirectionRounding(const InputStage& stage, const IntegerLevels& levels, std::optional<int> pair_limit,
                    Isa isa)
      : stage_(stage),
        epsilon_(std::get<RoundDirection>(stage.rounding).epsilon),
        quantizer_(*std::get<RoundDirection>(stage.rounding).codebook, levels.codes, isa),
        scale_(levels.scale),
        largest_code_(pair_limit ? INT8_MAX : levels.largest_code),
        pair_limit_(pair_limit),
        isa_(isa) {}

  int largest_code() const override { return largest_code_; }
  int largest_pair() const override { return pair_limit_.value_or(2 * largest_code_); }

  float round(std::span<const float> token, std::span<int16_t> codes) const override {
    const float length = input_kernels(isa_).norm(token);
    quantizer_.apply(transformed(stage_, token, isa_, length + epsilon_), codes.data());
    return length * scale_ * (pair_limit_ ? input_kernels(isa_).narrow(codes, *pair_limit_) : 1);
  }

 private:
  InputStage stage_;
  float epsilon_;
  CodebookQuantizer quantizer_;
  float scale_;
  int largest_code_;
  std::optional<int> pair_limit_;
  Isa isa_;
};

}  // namespace

std::unique_ptr<const InputRounding> fine_rounding(Isa isa) { return std::make_unique<FineRounding>(isa); }

bool has_integer_codes(const InputStage& stage) {
  if (const auto* by_peak = std::get_if<RoundByPeak>(&stage.rounding)) return by_peak->codes == DType::I8;
  if (const auto* by_scale = std::get_if<RoundByScale>(&stage.rounding)) return by_scale->codes == DType::I8;
  return !stage.rounds();
}

std::unique_ptr<const InputRounding> integer_rounding(const InputStage& stage, Isa isa) {
  std::unique_ptr<const InputRounding> rounding;
  if (const auto* by_scale = std::get_if<RoundByScale>(&stage.rounding)) {
    rounding = std::make_unique<ScaleRounding>(by_scale->scale, isa);
  } else {
    rounding = stage.rounds() ? std::make_unique<PeakRounding>(isa) : fine_rounding(isa);
  }
  if (!stage.transform) return rounding;
  return std::make_unique<TransformedRounding>(stage, std::move(rounding), isa);
}

std::unique_ptr<const InputRounding> direction_rounding(const InputStage& stage, const IntegerLevels* levels,
                                                        std::optional<int> pair_limit, Isa isa) {
  if (levels != nullptr) return std::make_unique<DirectionRounding>(stage, *levels, pair_limit, isa);
  const size_t allowance = static_cast<size_t>(InputRounding::kMaxTotalMagnitude) / stage.features;
  const IntegerLevels fine = finest_levels(*std::get<RoundDirection>(stage.rounding).codebook,
                                           static_cast<int>(std::min<size_t>(allowance, INT16_MAX)));
  return std::make_unique<DirectionRounding>(stage, fine, pair_limit, isa);
}

}  // namespace bitfold
