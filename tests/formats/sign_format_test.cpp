// The worked example of docs/adding-a-format.md: a whole format, which keeps each weight's sign and each
// row's mean magnitude. It is not in the table of formats, since no other tool reads it.
#include <cmath>

#include <gtest/gtest.h>

#include "formats/format.h"
#include "jobs/compress/compress.h"
#include "support/models.h"
#include "support/products.h"
#include "support/temp_folder.h"

namespace bitfold::sign {
namespace {

// 1. What is stored.

constexpr const char* kMethod = "sign";
constexpr const char* kManifestFile = "sign.json";
constexpr std::string_view kBitsSuffix = ".signs";

/// A set bit is a positive weight. The first column is the lowest bit.
std::vector<TensorSpec> stored_tensors(const std::string& module, size_t rows, size_t columns) {
  return {{module + std::string(kBitsSuffix), DType::U8, {rows, columns / 8}},
          {module + ".scales", DType::F32, {rows}}};
}

// 2. Writing.

class SignEncoder final : public Encoder {
 public:
  SignEncoder(const Checkpoint& source, const Recipe& recipe) : plan_{.description = {kMethod}} {
    const auto takes = [](const Module& module) {
      return module.kind == ModuleKind::Linear && module.in_features() % 8 == 0;
    };
    for (const Module& module : select_modules(source, recipe, takes)) {
      if (!takes(module)) module.weight->fail("is not a Linear of whole bytes", "leave it out of --include");
      plan_.add(module, kMethod, stored_tensors(module.name, module.out_features(), module.in_features()));
    }
  }

  const Plan& plan() const override { return plan_; }

  ModuleOutcome encode(size_t index, const EncodeContext& context) override {
    const Module& module = plan_.sources[index];
    const std::vector<TensorSpec>& tensors = plan_.description.modules[index].tensors;
    context.runtime.pool.for_each(module.out_features(), [&](size_t row) {
      std::vector<float> weights(module.in_features());
      std::vector<uint8_t> bits(weights.size() / 8);
      module.read_outputs(row, weights);
      float scale = 0;
      for (size_t i = 0; i < weights.size(); ++i) {
        scale += std::abs(weights[i]) / static_cast<float>(weights.size());
        if (weights[i] > 0) bits[i / 8] |= static_cast<uint8_t>(1 << i % 8);
      }
      if (!std::isfinite(scale)) module.weight->fail_not_finite(row);
      context.writer.write(tensors[0].name, row * bits.size(), std::span(bits));
      context.writer.write_floats(tensors[1].name, row, {&scale, 1});
    });
    return {};
  }

  void finish(const fs::path& folder) override {
    write_text(folder / kManifestFile, R"({"method": "sign"})");
  }

 private:
  Plan plan_;
};

// 3. Reading.

class SignReader final : public Reader {
 public:
  SignReader(const Checkpoint& checkpoint, JsonView manifest)
      : checkpoint_(checkpoint), manifest_(std::move(manifest)) {
    for (const Tensor& bits : checkpoint.tensors()) {
      if (!bits.name.ends_with(kBitsSuffix)) continue;
      const std::string name = bits.name.substr(0, bits.name.size() - kBitsSuffix.size());
      checkpoint.check(name, [&] {
        const Shape shape = {bits.rows(), 8 * bits.columns()};
        const std::vector<TensorSpec> tensors = stored_tensors(name, shape[0], shape[1]);
        for (const TensorSpec& spec : tensors)
          checkpoint.at(spec.name).expect_dtype(spec.dtype).expect_shape(spec.shape);
        description_.modules.push_back(
            {.name = name, .scheme = kMethod, .dense_shape = shape, .tensors = tensors});
      });
    }
  }

  const Description& description() const override { return description_; }
  JsonView manifest() const override { return manifest_; }

  CodedMatrix matrix(const CompressedModule& module, ThreadPool& /*pool*/) const override {
    const auto read_codes = [&bits = checkpoint_.at(module.tensors[0].name)](size_t row,
                                                                             std::span<uint8_t> codes) {
      for (size_t i = 0; i < codes.size(); ++i)
        codes[i] = std::to_integer<uint8_t>(bits.row_data(row)[i / 8] >> i % 8 & std::byte{1});
    };
    const TableTerm signs{std::make_shared<Codebook>(Codebook{{-1, 1}}), read_codes};
    return {.name = module.name,
            .rows = module.out_features(),
            .input = {module.in_features()},
            .terms = {{module.in_features(), signs}},
            .scales = checkpoint_.at(module.tensors[1].name).floats()};
  }

 private:
  const Checkpoint& checkpoint_;
  JsonView manifest_;
  Description description_{kMethod};
};

// 4. The format.

class SignFormat final : public Format {
 public:
  const MethodInfo& info() const override {
    static const MethodInfo info = {
        .name = kMethod, .summary = "one bit a weight", .presets = {"1bit"}, .own_files = {kManifestFile}};
    return info;
  }

  std::unique_ptr<Reader> open(const Checkpoint& checkpoint) const override {
    const std::optional<JsonView> manifest = checkpoint.side_json(kManifestFile);
    return manifest ? std::make_unique<SignReader>(checkpoint, *manifest) : nullptr;
  }

  std::optional<Description> describe(const JsonView& manifest) const override {
    if (manifest.string_or("method", "") != kMethod) return std::nullopt;
    return Description{kMethod};
  }

  Planner configure(const std::string& /*preset*/, const Options& /*options*/) const override {
    return [](const Checkpoint& source, const Recipe& recipe) {
      return std::make_unique<SignEncoder>(source, recipe);
    };
  }
};

TEST(WorkedExample, CompressesDecodesAndMultiplies) {
  const test::TempFolder folder;
  test::write_tiny_model(folder / "dense");
  const SignFormat format;
  Runtime runtime;
  compress({.source = folder / "dense", .destination = {folder / "small"}, .method = Method(format)}, runtime,
           Reporter::silent());

  const Checkpoint small(folder / "small");
  const std::unique_ptr<Reader> reader = format.open(small);
  EXPECT_EQ(format.describe(reader->manifest())->method, kMethod);
  ASSERT_EQ(reader->description().modules.size(), 14);
  EXPECT_LT(*reader->description().bits_per_weight(), 1.5);

  const CompressedModule& module = reader->description().modules.front();
  const Matrix decoded = test::decoded(*reader, module);
  const std::vector<float> source = Checkpoint(folder / "dense").at(module.name + ".weight").floats();
  // Signs keep 2/π of a normal distribution's power.
  EXPECT_NEAR(test::relative_l2(decoded, {source.data(), decoded.rows(), decoded.columns()}), 0.6, 0.05);

  std::mt19937 random(1);
  const Matrix x = test::random_matrix(9, module.in_features(), random);
  Matrix exact(9, module.out_features());
  Matrix tuned(9, module.out_features());
  const std::array matrix = {test::runnable(*reader, module)};
  Runtime exact_runtime({.exact = true});
  make_linear(matrix, exact_runtime)->apply(x, exact);
  make_linear(matrix, runtime)->apply(x, tuned);
  EXPECT_LT(test::relative_l2(tuned, exact), 1e-3);
}

}  // namespace
}  // namespace bitfold::sign
