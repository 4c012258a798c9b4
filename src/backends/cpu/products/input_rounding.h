#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "backends/integer_levels.h"
#include "weights/input_stage.h"

namespace bitfold {

/// How a token becomes integers for the integer product.
class InputRounding {
 public:
  /// A token's codes may not add up to more than this in magnitude, or its sums could overflow 32 bits.
  static constexpr float kMaxTotalMagnitude = (1 << 24) - 1;

  virtual ~InputRounding() = default;

  /// No code is larger in magnitude. Smaller codes allow faster dots.
  virtual int largest_code() const = 0;
  virtual bool fits_int8() const { return largest_code() <= INT8_MAX; }
  /// Codes 2i and 2i + 1 do not add up to more in magnitude. It is at least `largest_code`.
  virtual int largest_pair() const { return 2 * largest_code(); }

  /// Returns the scale by which `codes` stand for the token. It is called from several threads at once.
  virtual float round(std::span<const float> token, std::span<int16_t> codes) const = 0;
};

/// For formats that leave activations in float: 16 bits a value, with one scale a token.
///
/// That is fine enough for real outliers, which 8 bits would need a scale every few dozen columns to survive.
/// And AVX2 multiplies full-range 8-bit weights by 16-bit values as fast as by bytes, which saturate.
std::unique_ptr<const InputRounding> fine_rounding(Isa isa);

/// Whether `integer_rounding` takes the stage: it rounds to I8, or not at all.
bool has_integer_codes(const InputStage& stage);
/// Gives the very codes that the stage defines, or else fine ones.
std::unique_ptr<const InputRounding> integer_rounding(const InputStage& stage, Isa isa);

/// For a stage that rounds directions. It finds the very indices that the stage defines, and gives their
/// `levels`. If that is null it gives fine ones, which with a `pair_limit` are narrowed to bytes.
std::unique_ptr<const InputRounding> direction_rounding(const InputStage& stage, const IntegerLevels* levels,
                                                        std::optional<int> pair_limit, Isa isa);

}  // namespace bitfold
