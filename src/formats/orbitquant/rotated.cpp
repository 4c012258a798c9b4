#include "formats/orbitquant/rotated.h"

#include "backends/cpu/products/dense_linear.h"
#include "backends/cpu/products/integer_linear.h"

namespace bitfold::orbitquant {
namespace {

/// Lives until this thread's next call.
std::span<float> scratch_row(size_t width) {
  thread_local Buffer<float> buffer;
  return buffer.scratch(width);
}

/// Still in the rotated basis.
void look_up_rows(const StoredModule& module, const Codebook& codebook, size_t first_row, Floats rows) {
  const std::vector<float> lengths = module.read_scales(first_row, rows.rows);
  std::vector<uint8_t> indices(rows.columns);
  for (size_t row = 0; row < rows.rows; ++row) {
    module.read_indices(first_row + row, indices);
    std::ranges::transform(indices, rows.row(row).begin(),
                           [&](uint8_t index) { return lengths[row] * codebook.centroids[index]; });
  }
}

struct TokenRotation {
  const OrbitKernels& kernels;
  std::shared_ptr<const Rotation> rotation;
  float epsilon;

  std::span<float> rotate(std::span<const float> token, float divisor = 1) const {
    const std::span<float> rotated = scratch_row(token.size());
    rotation->apply(kernels, token, rotated, divisor);
    return rotated;
  }

  /// A token's length and rotated direction. Unlike a row of weights, it is divided first, and by a sum.
  std::pair<float, std::span<float>> split(std::span<const float> token) const {
    const float length = kernels.norm(token);
    return {length, rotate(token, length + epsilon)};
  }
};

/// Finds the very indices that the exact path does, and gives their surrogates.
class CodebookRounding final : public InputRounding {
 public:
  CodebookRounding(TokenRotation rotation, const Codebook& codebook, const Surrogate& surrogate, Isa isa)
      : rotation_(std::move(rotation)),
        quantizer_(codebook, surrogate.codes, isa),
        scale_(surrogate.scale),
        largest_code_(surrogate.largest_code) {}

  int largest_code() const override { return largest_code_; }

  float round(std::span<const float> token, std::span<int16_t> codes) const override {
    const auto [length, direction] = rotation_.split(token);
    quantizer_.apply(direction, codes.data());
    return length * scale_;
  }

 private:
  TokenRotation rotation_;
  Quantizer quantizer_;
  float scale_;
  int largest_code_;
};

class NarrowedRounding final : public InputRounding {
 public:
  NarrowedRounding(std::unique_ptr<const InputRounding> wide, int largest_pair, Isa isa)
      : wide_(std::move(wide)), largest_pair_(largest_pair), isa_(isa) {}

  int largest_code() const override { return INT8_MAX; }
  int largest_pair() const override { return largest_pair_; }

  float round(std::span<const float> token, std::span<int16_t> codes) const override {
    const float scale = wide_->round(token, codes);
    return scale * orbit_kernels(isa_).narrow(codes, largest_pair_);
  }

 private:
  std::unique_ptr<const InputRounding> wide_;
  int largest_pair_;
  Isa isa_;
};

class RotatedFineRounding final : public InputRounding {
 public:
  RotatedFineRounding(TokenRotation rotation, Isa isa)
      : rotation_(std::move(rotation)), fine_(fine_rounding(isa)) {}

  int largest_code() const override { return fine_->largest_code(); }

  float round(std::span<const float> token, std::span<int16_t> codes) const override {
    return fine_->round(rotation_.rotate(token), codes);
  }

 private:
  TokenRotation rotation_;
  std::unique_ptr<const InputRounding> fine_;
};

IntegerMatrix integer_matrix(const RotatedProjection& projection, const Surrogate& surrogate,
                             Runtime& runtime) {
  const StoredModule& module = projection.module;
  std::vector<float> scales = module.read_scales(0, module.layout.out_features);
  for (float& scale : scales) scale *= surrogate.scale;
  const auto read_row = [&](size_t row, std::span<uint8_t> indices) { module.read_indices(row, indices); };
  IntegerMatrix matrix(module.layout.in_features, Alphabet(surrogate.codes.begin(), surrogate.codes.end()),
                       read_row, std::move(scales), projection.bias, runtime);
  module.codes->release();
  return matrix;
}

}  // namespace

RowEncoder::RowEncoder(const PackedModule& module, const Config& config, const Bases& bases, Isa isa)
    : kernels_(orbit_kernels(isa)),
      rotation_(bases.rotation(module.in_features)),
      quantizer_(bases.codebook(module.in_features, module.bits), isa),
      epsilon_(config.activation_eps) {}

float RowEncoder::encode(std::span<const float> row, std::span<uint8_t> indices) const {
  const float length = kernels_.norm(row);
  const std::span<float> direction = scratch_row(row.size());
  rotation_->apply(kernels_, row, direction);
  kernels_.divide(direction, std::max(length, epsilon_));
  quantizer_.apply(direction, indices.data());
  return length;
}

void decode_rotated(const StoredModule& module, const Bases& bases, size_t first_row, Floats rows) {
  const OrbitKernels& kernels = orbit_kernels(available_isas().back());
  const std::shared_ptr<const Rotation> rotation = bases.rotation(rows.columns);
  look_up_rows(module, bases.codebook(rows.columns, module.layout.bits), first_row, rows);
  const std::span<float> rotated = scratch_row(rows.columns);
  for (size_t row = 0; row < rows.rows; ++row) {
    std::ranges::copy(rows.row(row), rotated.begin());
    rotation->undo(kernels, rotated, rows.row(row));
  }
}

LinearPtr exact_rotated_linear(const RotatedProjection& projection, Activations activations,
                               const Bases& bases, Runtime& runtime) {
  const PackedModule& layout = projection.module.layout;
  Matrix weights(layout.out_features, layout.in_features);
  look_up_rows(projection.module, bases.codebook(layout.in_features, layout.bits), 0, weights);
  LinearPtr product = dense_linear(std::move(weights), projection.bias, runtime);

  const TokenRotation rotation{orbit_kernels(runtime.isa), bases.rotation(layout.in_features),
                               activations.epsilon};
  if (activations.bits == kUnroundedBits) {
    const auto rotate = [rotation](std::span<float> token) {
      std::ranges::copy(rotation.rotate(token), token.begin());
    };
    return with_input_transform(rotate, std::move(product));
  }
  const auto quantize =
      [rotation, codebook = bases.codebook(layout.in_features, activations.bits)](std::span<float> token) {
        const auto [length, direction] = rotation.split(token);
        for (size_t i = 0; i < token.size(); ++i) {
          token[i] = length * codebook.centroids[codebook.index_of(direction[i])];
        }
      };
  return with_input_transform(quantize, std::move(product));
}

LinearPtr integer_rotated_linear(std::span<const RotatedProjection> projections, Activations activations,
                                 const Bases& bases, Runtime& runtime) {
  const size_t width = projections.front().module.layout.in_features;
  const bool rounds = activations.bits != kUnroundedBits;
  std::vector<const Surrogates*> choices;
  for (const RotatedProjection& projection : projections) {
    choices.push_back(&bases.surrogates(width, projection.module.layout.bits));
  }
  const Surrogates none;
  const ByteProducts products = integer_kernels(runtime.isa).byte_products;
  const Pairing pairing =
      pair_surrogates(rounds ? bases.surrogates(width, activations.bits) : none, choices, products);

  std::vector<IntegerMatrix> matrices;
  matrices.reserve(projections.size());
  for (size_t i = 0; i < projections.size(); ++i) {
    matrices.push_back(integer_matrix(projections[i], *pairing.weights[i], runtime));
  }

  const TokenRotation rotation{orbit_kernels(runtime.isa), bases.rotation(width), activations.epsilon};
  if (!rounds) {
    return integer_linear(std::move(matrices), std::make_unique<RotatedFineRounding>(rotation, runtime.isa),
                          runtime);
  }
  const Codebook& codebook = bases.codebook(width, activations.bits);
  const Surrogate surrogate =
      pairing.activations != nullptr ? *pairing.activations : fine_surrogate(codebook, width);
  std::unique_ptr<const InputRounding> rounding =
      std::make_unique<CodebookRounding>(rotation, codebook, surrogate, runtime.isa);
  if (const std::optional<int> limit = narrowed_pair_limit(pairing, width, products)) {
    rounding = std::make_unique<NarrowedRounding>(std::move(rounding), *limit, runtime.isa);
  }
  return integer_linear(std::move(matrices), std::move(rounding), runtime);
}

}  // namespace bitfold::orbitquant
