// VPTQ modules whose tensors are drawn at random and packed bit by bit.
#pragma once

#include <cstring>
#include <map>
#include <numeric>
#include <random>

#include <fmt/core.h>

#include "formats/registry.h"
#include "formats/vptq/layout.h"
#include "support/temp_folder.h"

namespace bitfold::vptq {

inline std::string entry_text(const Layout& layout) {
  const auto or_none = [](size_t size) { return size > 0 ? static_cast<int64_t>(size) : -1; };
  return fmt::format(
      R"({{"in_features": {}, "out_features": {}, "vector_lens": [{}, {}], "num_centroids": [{}, {}], )"
      R"("num_res_centroids": [-1, {}], "outlier_size": {}, "group_num": {}, "group_size": {}, )"
      R"("enable_perm": {}, "enable_norm": {}, "norm_dim": {:d}, "is_indice_packed": {}}})",
      layout.columns, layout.rows, or_none(layout.outlier_codec.vector_len), layout.codec.vector_len,
      or_none(layout.outlier_codec.centroids), layout.codec.centroids, or_none(layout.codec.residuals),
      layout.outlier_columns, layout.groups, layout.group_columns(), layout.permuted,
      layout.norm != Norm::None, layout.norm == Norm::Rows, layout.packed);
}

inline std::string config_text(const std::string& entry, std::string_view map = "config_for_layers",
                               std::string_view name = "block.proj") {
  return fmt::format(R"({{"quantization_config": {{"quant_method": "vptq", "{}": {{"{}": {}}}}}}})", map,
                     name, entry);
}

/// A checkpoint of one module, and the weights that it stands for.
class RandomModule {
 public:
  explicit RandomModule(const Layout& layout, DType dtype = DType::BF16)
      : config(config_text(entry_text(layout))),
        weights(layout.rows, layout.columns),
        layout_(layout),
        specs_(layout.tensors("block.proj", dtype)) {
    for (const TensorSpec& spec : specs_) {
      const std::string suffix = spec.name.substr(std::strlen("block.proj"));
      bytes[suffix].resize(spec.byte_size());
      if (!is_dense_float(spec.dtype)) continue;
      std::vector<float>& values = floats_[suffix];
      // Multiples of 1/64 in [-2, 2), which every float type holds.
      while (values.size() < spec.elements()) values.push_back(static_cast<float>(draw(256)) / 64 - 2);
      narrow(dtype, values, bytes[suffix].data());
    }
    std::vector<size_t> order(layout.columns);
    std::iota(order.begin(), order.end(), 0);
    if (layout.permuted) std::ranges::shuffle(order, random_);
    for (size_t i = 0; i < order.size() && layout.permuted; ++i) {
      put_bits(kPermutationSuffix, i * (layout.packed ? 16 : 64), order[i]);
    }
    for (const Band& band : layout.bands()) {
      for (size_t row = 0; row < band.vector_rows; ++row) {
        for (size_t i = 0; i < band.columns; ++i) draw_vector(band, row, i, order[band.first_column + i]);
      }
    }
  }

  std::unique_ptr<Reader> open() {
    save_safetensors(folder_ / "model.safetensors", specs_, [&](const TensorWriter& writer) {
      for (const auto& [suffix, data] : bytes) writer.write_bytes("block.proj" + suffix, 0, data);
    });
    write_text(folder_ / "config.json", config);
    return open_reader(checkpoint_.emplace(folder_.path()));
  }

  const fs::path& folder() const { return folder_.path(); }

  void put_bits(const std::string& suffix, size_t bit, uint64_t value) {
    for (; value != 0; value >>= 1, ++bit) bytes[suffix][bit / 8] |= std::byte((value & 1) << bit % 8);
  }

  std::string config;
  std::map<std::string, std::vector<std::byte>> bytes;
  Matrix weights;

 private:
  size_t draw(size_t limit) { return limit > 0 ? random_() % limit : 0; }

  void draw_vector(const Band& band, size_t vector_row, size_t position, size_t column) {
    const auto [vector_len, centroids, residuals] = band.codec;
    const size_t main = draw(centroids);
    const size_t residual = draw(residuals);
    const size_t stream = band.group * band.vector_rows + vector_row;
    if (layout_.packed && !band.is_outliers) {
      put_bits(kIndicesSuffix, stream * band.packed_row_words() * 32 + position * band.codec.field_bits(),
               main + residual * centroids);
    } else {
      const size_t bit = (stream * band.columns + position) * 16;
      put_bits(band.is_outliers ? kOutlierIndicesSuffix : kIndicesSuffix, bit, main);
      if (residuals > 0) put_bits(kResidualIndicesSuffix, bit, residual);
    }
    const std::vector<float>& entries =
        floats_[band.is_outliers ? kOutlierCentroidsSuffix : kCentroidsSuffix];
    for (size_t i = 0, row = vector_row * vector_len; i < vector_len && row < layout_.rows; ++i, ++row) {
      float weight = entries[(band.group * centroids + main) * vector_len + i];
      if (residuals > 0) {
        weight += floats_[kResidualsSuffix][(band.group * residuals + residual) * vector_len + i];
      }
      const size_t axis = layout_.norm == Norm::Rows ? row : column;
      if (layout_.norm != Norm::None) {
        weight = weight * floats_[kScalesSuffix][axis] + floats_[kOffsetsSuffix][axis];
      }
      weights.row(row)[column] = weight;
    }
  }

  Layout layout_;
  std::vector<TensorSpec> specs_;
  std::map<std::string, std::vector<float>> floats_;
  std::mt19937 random_{7};
  test::TempFolder folder_;
  std::optional<Checkpoint> checkpoint_;
};

/// Between them: every feature, lengths on both sides of a register's, and fields of 0 to 32 bits.
inline const std::vector<Layout> kLayouts = {
    {.rows = 40, .columns = 1100, .codec = {8, 65536, 4096}, .permuted = true},
    {.rows = 37, .columns = 33, .codec = {2, 65536, 65536}},
    {.rows = 150, .columns = 70, .codec = {6, 1024}, .norm = Norm::None},
    {.rows = 50, .columns = 50, .codec = {16, 16, 512}, .norm = Norm::Rows, .permuted = true},
    {.rows = 19, .columns = 5, .codec = {1, 2, 1}},
    {.rows = 70, .columns = 20, .codec = {33, 8}, .outlier_codec = {2, 1}, .outlier_columns = 1},
    {.rows = 101,
     .columns = 64,
     .codec = {12, 256, 32},
     .groups = 3,
     .outlier_codec = {5, 64},
     .outlier_columns = 7,
     .permuted = true},
    {.rows = 21, .columns = 38, .codec = {4, 256, 8}, .groups = 2, .permuted = true, .packed = false},
};

}  // namespace bitfold::vptq
