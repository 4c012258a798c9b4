// Reading and running VPTQ, on modules whose tensors these tests draw at random and pack bit by bit.
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <random>

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "formats/registry.h"
#include "formats/vptq/bit_stream.h"
#include "formats/vptq/layout.h"
#include "support/errors.h"
#include "support/temp_folder.h"

namespace bitfold::vptq {
namespace {

using test::fails_with;

std::string entry_text(const Layout& layout) {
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

std::string config_text(const std::string& entry, std::string_view map = "config_for_layers",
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
const std::vector<Layout> kLayouts = {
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

Matrix decoded(const Reader& reader) {
  ThreadPool pool(2);
  return reader.decode_all(reader.description().modules.at(0), pool);
}

double relative_distance(std::span<const float> actual, std::span<const float> expected) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(error / size);
}

void expect_tuned_matches_exact(const Reader& reader, Isa isa) {
  const CompressedModule& module = reader.description().modules.at(0);
  Projection projection{module, std::vector<float>(module.out_features())};
  std::iota(projection.bias.begin(), projection.bias.end(), -3.0F);
  Runtime runtime({.threads = 3, .isa = isa});
  const LinearPtr tuned = reader.tuned_linear({&projection, 1}, runtime);
  const LinearPtr exact = reader.exact_linear(projection, runtime);
  std::mt19937 random(1);
  for (const size_t tokens : {1, 2, 13}) {
    Matrix x(tokens, module.in_features());
    for (float& value : x.values()) value = std::normal_distribution<float>()(random);
    Matrix actual(tokens, module.out_features());
    Matrix expected(tokens, module.out_features());
    std::ranges::fill(actual.values(), NAN);
    tuned->apply(x, actual);
    exact->apply(x, expected);
    EXPECT_LT(relative_distance(actual.values(), expected.values()), 1e-5) << tokens << " tokens";
  }
}

TEST(Vptq, PacksFieldsAsUpstreamDoes) {
  std::array<uint32_t, 2> words{};
  write_field(words.data(), 0, 28, 0xABC8001);
  write_field(words.data(), 1, 28, 0x0051234);
  EXPECT_THAT(words, testing::ElementsAre(0x4ABC8001, 0x00005123));
  EXPECT_EQ(read_field(words.data(), 1, 28), 0x0051234);
}

TEST(Vptq, DecodesAndMultipliesEveryLayout) {
  for (size_t i = 0; i < kLayouts.size(); ++i) {
    SCOPED_TRACE(kLayouts[i].scheme());
    RandomModule module(kLayouts[i], std::array{DType::BF16, DType::F32, DType::F16}[i % 3]);
    const auto reader = module.open();
    EXPECT_EQ(relative_distance(decoded(*reader).values(), module.weights.values()), 0);
    for (const Isa isa : available_isas()) expect_tuned_matches_exact(*reader, isa);
  }
}

TEST(Vptq, ReadsEveryFormOfConfig) {
  RandomModule module(kLayouts[2]);
  const std::string entry = entry_text(kLayouts[2]);
  for (const std::string& config : {fmt::format(R"({{"quant_config": {{"block.proj": {}}}}})", entry),
                                    config_text(entry, "shared_layer_config", "proj"),
                                    fmt::format(R"({{"text_config": {}}})", config_text(entry))}) {
    module.config = config;
    const auto reader = module.open();
    EXPECT_EQ(relative_distance(decoded(*reader).values(), module.weights.values()), 0) << config;
    EXPECT_EQ(describe_manifest(reader->manifest()).bits_per_weight(),
              reader->description().bits_per_weight());
  }
}

TEST(Vptq, RefusesAConfigThatIsWrong) {
  const std::vector<std::array<std::string, 3>> edits = {
      {"[64, 256]", "[64, 200]", "power of two"},
      {"[64, 256]", "[64, 131072]", "from 1 to 65536"},
      {"[5, 12]", "[5, 0]", "vector_lens"},
      {"[5, 12]", "[12]", "two numbers"},
      {"[5, 12]", "[-1, 12]", "no codebook"},
      {"[-1, 32]", "[4, 32]", "gives the outliers a residual"},
      {"[-1, 32]", "[-1, 16]", "res_centroids.weight has shape"},
      {"[-1, 32]", "[-1, -1]", "indices has shape"},
      {R"("group_size": 19)", R"("group_size": 20)", "group_num * group_size"},
      {R"("group_num": 3)", R"("group_num": 0)", "group_num"},
      {R"("out_features": 101)", R"("out_features": 4611686018427387904)", "out_features"},
      {R"("norm_dim": 0)", R"("norm_dim": 2)", "0 or 1"},
      {R"("norm_dim": 0)", R"("vector_quant_dim": "in")", "only axis"},
      {R"("norm_dim": 0)", R"("bias": true)", "block.proj.bias is missing"},
      {R"("enable_perm": true)", R"("enable_perm": false)", "perm is switched off"},
      {"block.proj", "block.other", "no entry for its module"},
  };
  RandomModule module(kLayouts[6]);
  const std::string sound = module.config;
  for (const auto& [from, to, cause] : edits) {
    module.config = std::string(sound).replace(sound.find(from), from.size(), to);
    EXPECT_THAT([&] { module.open(); }, fails_with(cause)) << to;
  }
}

TEST(Vptq, RefusesValuesOutOfRange) {
  struct Damage {
    size_t layout;
    std::string suffix;
    uint16_t first_element;
    std::string cause;
  };
  for (const Damage& damage : std::vector<Damage>{{7, kIndicesSuffix, 256, "largest allowed is 255"},
                                                  {7, kResidualIndicesSuffix, 8, "largest allowed is 7"},
                                                  {6, kOutlierIndicesSuffix, 0xFFFF, "holds 65535"},
                                                  {6, kPermutationSuffix, 64, "largest allowed is 63"},
                                                  {7, kPermutationSuffix, 38, "largest allowed is 37"},
                                                  {6, kCentroidsSuffix, 0x7FC0, "NaN"},
                                                  {6, kScalesSuffix, 0x7F80, "infinity"}}) {
    RandomModule module(kLayouts[damage.layout]);
    std::memcpy(module.bytes[damage.suffix].data(), &damage.first_element, 2);
    const auto reader = module.open();
    const Projection projection{reader->description().modules.at(0), {}};
    Runtime runtime;
    const auto refused = fails_with("model.safetensors", damage.suffix, damage.cause);
    EXPECT_THAT([&] { reader->tuned_linear({&projection, 1}, runtime); }, refused);
    EXPECT_THAT([&] { decoded(*reader); }, refused);
  }
}

TEST(Vptq, RefusesAPermutationThatRepeatsAColumn) {
  RandomModule module(kLayouts[3]);
  std::ranges::fill(module.bytes[kPermutationSuffix], std::byte{0});
  EXPECT_THAT([&] { decoded(*module.open()); }, fails_with("names column 0 twice"));
}

}  // namespace
}  // namespace bitfold::vptq
