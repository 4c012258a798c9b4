#include <fmt/core.h>

#include "bitfold/error.h"
#include "formats/slidesparse/contents.h"
#include "formats/slidesparse/device.h"
#include "formats/slidesparse/slidesparse.h"
#include "formats/slidesparse/tuned_linear.h"
#include "formats/slidesparse/verify.h"

namespace bitfold::slidesparse {
namespace {

class SlideSparseReader final : public Reader {
 public:
  SlideSparseReader(const Checkpoint& checkpoint, Contents contents)
      : origin_(checkpoint.path().string()), contents_(std::move(contents)) {}

  const Description& description() const override { return contents_.description; }

  JsonView manifest() const override {
    return contents_.report ? *contents_.report : settings_as_manifest(contents_.settings, origin_);
  }

  void decode(const CompressedModule& module, size_t first_row, Floats rows) const override {
    const StoredMatrix& matrix = *contents_.find(module.name);
    std::vector<std::byte> codes(matrix.row_bytes());
    for (size_t i = 0; i < rows.rows; ++i) {
      matrix.read_row(first_row + i, codes);
      widen_codes(matrix.dtype(), codes.data(), rows.row(i));
      const float scale = matrix.scale(first_row + i);
      for (float& weight : rows.row(i)) weight *= scale;
    }
  }

  bool takes_activation_bits() const override { return true; }

  LinearPtr exact_linear(const Projection& projection, Runtime& runtime) const override {
    const Activations activations = operand_of(projection, runtime).activations;
    return with_input_transform([=](std::span<float> token) { round_token(activations, token); },
                                Reader::exact_linear(projection, runtime));
  }

  LinearPtr tuned_linear(std::span<const Projection> projections, Runtime& runtime) const override {
    std::vector<Operand> operands;
    for (const Projection& projection : projections) operands.push_back(operand_of(projection, runtime));
    return slidesparse::tuned_linear(operands, runtime);
  }

  std::vector<device::Matrix> device_matrices(const Projection& projection, Runtime& runtime) const override {
    return {device_matrix(operand_of(projection, runtime))};
  }

  double largest_relative_error(const CompressedModule& module) const override {
    const Tensor* scales = contents_.find(module.name)->stored_scales();
    const bool is_only_rounded =
        !contents_.settings.pattern.prunes() && scales != nullptr && scales->elements() > 1;
    return is_only_rounded ? 0.3 : Reader::largest_relative_error(module);
  }
  void verify_manifests(const Checkpoint& checkpoint) const override { verify_report(contents_, checkpoint); }
  void verify_module(const CompressedModule& module, const Checkpoint& checkpoint) const override {
    verify_rows(contents_, *contents_.find(module.name), checkpoint);
  }

 private:
  bool rounds_inputs(const StoredMatrix& matrix, const Runtime& runtime) const {
    const bool scaled = is_scaled(matrix.dtype());
    if (!runtime.activation_bits) return scaled && contents_.rounds_inputs;
    if (runtime.activation_bits == 16) return false;
    if (runtime.activation_bits == 8 && scaled) return true;
    throw Error(origin_,
                fmt::format("--activation-bits {} does not go with its {} weights", *runtime.activation_bits,
                            code_type_name(matrix.dtype())),
                scaled ? "use 8 or 16" : "leave the option out");
  }

  /// Ternary weights take BitNet's int8 activations, whichever 8-bit type holds them.
  Operand operand_of(const Projection& projection, Runtime& runtime) const {
    const StoredMatrix& matrix = *contents_.find(projection.module.name);
    Operand operand{matrix, projection.bias, matrix.ternary_magnitudes(runtime.pool), Activations::Float};
    if (rounds_inputs(matrix, runtime)) {
      const bool float8 = is_float8(matrix.dtype()) && !operand.ternary_magnitudes;
      operand.activations = float8 ? Activations::Float8 : Activations::Int8;
    }
    return operand;
  }

  std::string origin_;
  Contents contents_;
};

}  // namespace

std::unique_ptr<Reader> open(const Checkpoint& checkpoint) {
  std::optional<Contents> contents = read_contents(checkpoint);
  return contents ? std::make_unique<SlideSparseReader>(checkpoint, std::move(*contents)) : nullptr;
}

}  // namespace bitfold::slidesparse
