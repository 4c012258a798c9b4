#include "formats/bitnet/bitnet.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include <fmt/core.h>

#include "base/buffer.h"
#include "bitfold/error.h"
#include "containers/modules.h"
#include "formats/bitnet/ternary.h"
#include "formats/config_keys.h"

namespace bitfold::bitnet {
namespace {

constexpr std::string_view kUseTransformers = "run this model with transformers";

class TernaryRows : public ScaledRows {
 public:
  std::optional<std::vector<float>> ternary_magnitudes(ThreadPool& /*pool*/) const override {
    return std::vector(rows(), 1.0F);
  }

 protected:
  TernaryRows(const std::string& module, const Tensor& weight, size_t rows_in_one)
      : ScaledRows(module, weight, DType::I8, weight.rows() * rows_in_one) {}
};

/// Four weights to a byte. Each pair of bits holds a weight plus one, from its own quarter of the rows.
class PackedRows final : public TernaryRows {
 public:
  /// The `bitlinear` class divides by the scale that it stores.
  PackedRows(const Checkpoint& checkpoint, const std::string& module, bool scale_divides)
      : TernaryRows(module, weight_of(checkpoint, module), 4), scale_divides_(scale_divides) {
    checkpoint.check([&] { weight().expect_dtype(DType::U8); });
    find_scales(checkpoint);
  }

  bool scale_divides() const override { return scale_divides_; }

  void read_row(size_t row, Bytes codes) const override {
    const std::byte* packed = weight().row_data(row % weight().rows());
    const size_t shift = 2 * (row / weight().rows());
#pragma omp simd
    for (size_t i = 0; i < codes.size(); ++i) {
      codes[i] = static_cast<std::byte>(((static_cast<uint8_t>(packed[i]) >> shift) & 3) - 1);
    }
    if (magnitude_range(DType::I8, codes).largest > 1) fail_row(row, "is not packed ternary weights");
  }

  float scale(size_t row) const override {
    const float stored = ScaledRows::scale(row);
    if (!scale_divides_) return stored;
    if (!std::isnormal(stored))
      stored_scales()->fail("is zero, and the weights are divided by it", "download it again");
    return 1 / stored;
  }

 private:
  bool scale_divides_;
};

/// Float weights, which stand for their ternary rounding.
class MasterRows final : public TernaryRows {
 public:
  MasterRows(const Checkpoint& checkpoint, const std::string& module)
      : TernaryRows(module, weight_of(checkpoint, module).expect_dense_float(), 1) {}

  void read_row(size_t row, Bytes codes) const override {
    thread_local Buffer<float> buffer;
    const std::span<float> weights = buffer.scratch(columns());
    weight().read_rows(row, weights);
    ternarize(weights, factor());
    narrow_to_codes(DType::I8, weights, codes.data());
  }

  float scale(size_t /*row*/) const override { return 1 / factor(); }

 private:
  /// Finding it takes a pass over the data, which opening must not make.
  float factor() const {
    const std::scoped_lock lock(mutex_);
    if (!factor_) {
      ThreadPool this_thread(1);
      factor_ = ternary_factor(weight(), this_thread);
    }
    return *factor_;
  }

  mutable std::mutex mutex_;
  mutable std::optional<float> factor_;
};

bool is_left_dense(const JsonView& quantization, const std::string& module) {
  const std::optional<JsonView> names = quantization.find("modules_to_not_convert");
  return names && std::ranges::any_of(names->strings(), [&](const std::string& name) {
           return module.starts_with(name) || module.ends_with(name);
         });
}

}  // namespace

std::unique_ptr<ScaledRowsReader> open(const Checkpoint& checkpoint) {
  const std::optional<JsonView> quantization = find_quantization(checkpoint, kMethod);
  if (!quantization) return nullptr;
  if (quantization->boolean_or("use_rms_norm", false)) {
    quantization->at("use_rms_norm")
        .fail("puts a norm in each linear, which bitfold lacks", kUseTransformers);
  }
  const bool multiplies = quantization->string_or("linear_class", "bitlinear") == "autobitlinear";
  const bool online = multiplies && quantization->string_or("quantization_mode", "offline") == "online";

  auto reader = std::make_unique<ScaledRowsReader>(checkpoint, Description{std::string(kMethod)});
  reader->add_note(
      online ? "This is BitNet's training form: float master weights, which run as their ternary rounding."
             : "This is BitNet's packed form: four ternary weights to a byte.");
  for (const Module& module : classify_modules(checkpoint)) {
    const std::string& name = module.name;
    if (!is_dense_float(module.weight->dtype) ||
        checkpoint.find(name + ScaledRows::kScaleSuffix) != nullptr) {
      const Tensor* bias = checkpoint.find(name + ".bias");
      if (multiplies && bias != nullptr)
        bias->fail("is one that autobitlinear scales, which bitfold does not", kUseTransformers);
      reader->add(
          name, [&] { return std::make_unique<PackedRows>(checkpoint, name, !multiplies); },
          [](const ScaledRows& /*rows*/) { return "packed ternary"; });
    } else if (online && module.kind == ModuleKind::Linear && !is_left_dense(*quantization, name)) {
      reader->add(
          name, [&] { return std::make_unique<MasterRows>(checkpoint, name); },
          [](const ScaledRows& rows) {
            return fmt::format("ternary, from {} masters", code_type_name(rows.weight().dtype));
          });
    }
  }
  reader->require_modules();
  return reader;
}

bool is_ternary_model(const Checkpoint& checkpoint) {
  return find_quantization(checkpoint, kMethod) || model_type(checkpoint) == kMethod;
}

void refuse_if_relabelled(const Checkpoint& checkpoint, const ScaledRowsReader& reader, bool is_other_sign) {
  if (model_type(checkpoint) != "llama") return;
  const JsonView& config = *checkpoint.config();
  const Tensor* scales = reader.first_rows().stored_scales();
  const bool has_its_shape =
      scales != nullptr && scales->elements() == 1 && config.count_or("hidden_size", 0) == 2560 &&
      config.count_or("intermediate_size", 0) == 6912 && config.count_or("num_hidden_layers", 0) == 30;
  if (!has_its_shape && !is_other_sign) return;
  throw Error(checkpoint.path().string(),
              "it is BitNet relabelled as a Llama, which lacks its sub-norms and computes another function",
              "convert the original BitNet model with `bitfold compress`");
}

}  // namespace bitfold::bitnet
