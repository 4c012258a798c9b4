#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "base/json.h"
#include "formats/quanto/map.h"
#include "formats/quanto/quanto.h"
#include "kernels/integer_linear.h"

namespace bitfold::quanto {
namespace {

std::optional<JsonView> find_map(const Checkpoint& checkpoint) {
  for (const char* name : kMapFiles) {
    std::optional<JsonView> json = checkpoint.side_json(name);
    if (json && parse_map(*json)) return json;
  }
  return std::nullopt;
}

/// For weights whose map was renamed or left behind. An input scale other than 1 betrays quantized
/// activations.
std::optional<JsonView> infer_map(const Checkpoint& checkpoint) {
  std::vector<MapEntry> entries;
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (!tensor.name.ends_with(kScalesSuffix)) continue;
    MapEntry entry{tensor.name.substr(0, tensor.name.size() - std::string_view(kScalesSuffix).size())};
    const Tensor* codes = checkpoint.find(entry.module + kCodesSuffix);
    const Tensor* input_scale = checkpoint.find(entry.module + kActivationScaleSuffixes[0]);
    if (codes == nullptr || codes->dtype != DType::I8) entry.weights = "of a type other than qint8";
    if (input_scale != nullptr && input_scale->floats() != std::vector{1.0F}) entry.activations = "quantized";
    entries.push_back(entry);
  }
  if (entries.empty()) return std::nullopt;
  std::ranges::sort(entries, precedes_in_model, &MapEntry::module);
  return JsonView::parse(dump_json(map_to_json(entries)), checkpoint.path().string());
}

class QuantoReader final : public Reader {
 public:
  QuantoReader(const Checkpoint& checkpoint, JsonView map) : checkpoint_(checkpoint), map_(std::move(map)) {
    const std::vector<MapEntry> entries = *parse_map(map_);
    require_supported(entries, map_.origin());
    description_.method = format().info().name;
    size_t unfrozen = 0;
    for (const MapEntry& entry : entries) {
      if (checkpoint.find(entry.module + ".weight") != nullptr) {
        ++unfrozen;
      } else {
        description_.modules.push_back(describe(entry));
      }
    }
    if (unfrozen > 0) {
      description_.notes.push_back(
          fmt::format("{} modules in the map were saved before freeze(), and run as dense.", unfrozen));
    }
  }

  const Description& description() const override { return description_; }
  JsonView manifest() const override { return map_; }

  void decode(const CompressedModule& module, size_t first_row, Floats rows) const override {
    const std::vector<float> scales = read_scales(module, first_row, rows.rows);
    const auto* codes = reinterpret_cast<const int8_t*>(codes_of(module.name).row_data(first_row));
    for (size_t row = 0; row < rows.rows; ++row) {
      for (float& weight : rows.row(row)) weight = scales[row] * static_cast<float>(*codes++);
    }
  }

  LinearPtr tuned_linear(std::span<const Projection> projections, Runtime& runtime) const override {
    std::vector<IntegerMatrix> matrices;
    for (const auto& [module, bias] : projections) {
      const Tensor& stored = codes_of(module.name);
      const auto read_row = [&](size_t row, std::span<uint8_t> codes) {
        to_int8_codes(stored.row_data(row), codes);
      };
      matrices.emplace_back(module.in_features(), int8_alphabet(), read_row,
                            read_scales(module, 0, module.out_features()), bias, runtime);
      stored.release();
    }
    return integer_linear(std::move(matrices), fine_rounding(runtime.isa), runtime);
  }

 private:
  const Tensor& codes_of(const std::string& module) const { return checkpoint_.at(module + kCodesSuffix); }

  CompressedModule describe(const MapEntry& entry) const {
    const Tensor& codes = codes_of(entry.module).expect_dtype(DType::I8);
    if (codes.shape.size() < 2 || codes.elements() == 0) {
      codes.fail("is not a matrix", "save the model again");
    }
    const Tensor& scales = checkpoint_.at(entry.module + kScalesSuffix)
                               .expect_dense_float()
                               .expect_shape(scale_shape(codes.shape));
    CompressedModule module{.name = entry.module,
                            .scheme = entry.scheme(),
                            .dense_shape = codes.shape,
                            .tensors = {codes, scales}};
    for (const char* suffix : kActivationScaleSuffixes) {
      if (const Tensor* unused = checkpoint_.find(entry.module + suffix)) module.tensors.push_back(*unused);
    }
    return module;
  }

  std::vector<float> read_scales(const CompressedModule& module, size_t first_row, size_t count) const {
    const Tensor& stored = checkpoint_.at(module.name + kScalesSuffix);
    std::vector<float> scales(count);
    stored.read_rows(first_row, scales);
    for (size_t i = 0; i < count; ++i) {
      if (!std::isfinite(scales[i])) stored.fail_not_finite(first_row + i);
    }
    return scales;
  }

  const Checkpoint& checkpoint_;
  JsonView map_;
  Description description_;
};

}  // namespace

std::unique_ptr<Reader> open(const Checkpoint& checkpoint) {
  const auto is_scale = [](const Tensor& tensor) { return tensor.name.ends_with(kScalesSuffix); };
  std::optional<JsonView> map = find_map(checkpoint);
  // A map beside a lone file of dense weights belongs to some other file.
  if (!fs::is_directory(checkpoint.path()) && std::ranges::none_of(checkpoint.tensors(), is_scale)) {
    return nullptr;
  }
  if (!map) map = infer_map(checkpoint);
  return map ? std::make_unique<QuantoReader>(checkpoint, std::move(*map)) : nullptr;
}

}  // namespace bitfold::quanto
