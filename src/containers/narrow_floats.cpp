#include "containers/narrow_floats.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/arithmetic.h"
#include "base/float8.h"
#include "base/round_to_dtype.h"
#include "containers/float4.h"

namespace bitfold {
namespace {

/// That of the largest dense tensor, which is the embedding.
DType model_dtype(const std::vector<Tensor>& tensors) {
  const Tensor* largest = nullptr;
  for (const Tensor& tensor : tensors) {
    if (is_dense_float(tensor.dtype) && (largest == nullptr || tensor.elements() > largest->elements()))
      largest = &tensor;
  }
  return largest != nullptr ? largest->dtype : DType::BF16;
}

Tensor scaled(const Tensor& codes, const Tensor& scales, Shape block, DType dtype) {
  if (codes.shape.size() < 2 || codes.elements() == 0)
    codes.fail("is not a matrix", "download or save the model again");
  const size_t height = codes.shape.end()[-2];
  const size_t width = codes.shape.back();
  if (block.empty() && height > 1 && scales.elements() == codes.elements() / width) block = {1, width};
  if (block.empty() || scales.elements() == codes.elements() / height / width) block = {height, width};
  Shape grid = codes.shape;
  const size_t down = grid.end()[-2] = ceil_div(height, block[0]);
  const size_t across = grid.back() = ceil_div(width, block[1]);
  if (scales.expect_dense_float().elements() != TensorSpec{.shape = grid}.elements())
    scales.expect_shape(grid);

  const auto read_row = [=](size_t row, std::span<float> values) {
    std::vector<float> factors(across);
    scales.read((row / height * down + row % height / block[0]) * across, factors);
    const auto& table = float8_values(codes.dtype);
    const std::byte* stored = codes.data + row * width;
    for (size_t first = 0; first < width; first += block[1]) {
      const float factor = factors[first / block[1]];
      for (size_t i = first; i < std::min(first + block[1], width); ++i)
        values[i] = round_to_dtype(dtype, table[static_cast<uint8_t>(stored[i])] * factor);
    }
  };
  return derived_tensor({codes.name, dtype, codes.shape}, codes, {read_row, [codes] { codes.release(); }});
}

}  // namespace

void decode_float8(std::vector<Tensor>& tensors, const Shape& block) {
  const DType dtype = model_dtype(tensors);
  std::map<std::string, const Tensor*> by_name;
  for (const Tensor& tensor : tensors) by_name.emplace(tensor.name, &tensor);
  std::set<std::string> used;
  for (Tensor& tensor : tensors) {
    if (tensor.dtype != DType::F8_E4M3 && tensor.dtype != DType::F8_E5M2) continue;
    auto scales = by_name.find(tensor.name + "_scale_inv");  // which is no inverse, despite its name
    if (scales == by_name.end()) scales = by_name.find(tensor.name + "_scale");
    if (scales == by_name.end())
      tensor.fail("is float8, and has no _scale_inv or _scale", "download or save the model again");
    used.insert(scales->first);
    tensor = scaled(tensor, *scales->second, block, dtype);
  }
  std::erase_if(tensors, [&](const Tensor& tensor) {
    constexpr std::array kOfActivations = {"activation_scale", ".input_scale", ".k_scale", ".v_scale",
                                           ".kv_scale"};
    return used.contains(tensor.name) || std::ranges::any_of(kOfActivations, [&](const char* ending) {
             return tensor.name.ends_with(ending);
           });
  });
}

Tensor float4_rows(std::string name, const Tensor& blocks, const Tensor& scales, size_t first, size_t rows,
                   size_t step) {
  constexpr size_t kBlockBytes = kFloat4Block / 2;
  const size_t across = scales.shape.back();
  const Derivation::Float4Rows stored{blocks.data + first * across * kBlockBytes,
                                      scales.data + first * across, step * across};
  const auto read_row = [stored, across](size_t row, std::span<float> values) {
    for (size_t block = row * stored.stride, i = 0; i < across * kFloat4Block; ++block) {
      const auto exponent = static_cast<uint8_t>(stored.exponents[block]);
      const float scale = exponent == UINT8_MAX ? NAN : float4_scale(exponent);
      for (const std::byte pair : std::span(stored.codes + block * kBlockBytes, kBlockBytes)) {
        values[i++] = scale * static_cast<float>(kFloat4Levels[static_cast<size_t>(pair) & 15]);
        values[i++] = scale * static_cast<float>(kFloat4Levels[static_cast<size_t>(pair) >> 4]);
      }
    }
  };
  const auto release = [blocks, scales, start = first * across, count = ((rows - 1) * step + 1) * across] {
    blocks.release(blocks.bytes(start * kBlockBytes, count * kBlockBytes));
    scales.release(scales.bytes(start, count));
  };
  return derived_tensor({std::move(name), DType::BF16, {rows, across * kFloat4Block}}, blocks,
                        {read_row, release, stored});
}

}  // namespace bitfold
