// The CUDA back end against the exact path. The same tests run on the stand-in and, in gpu-check, on a GPU.
#include "backends/backend.h"

#include <cmath>
#include <map>

#include "backends/cuda/gpu.h"
#include "backends/cuda/host/device_backend.h"
#include "base/strings.h"
#include "engine/generate.h"
#include "formats/registry.h"
#include "jobs/compress/compress.h"
#include "jobs/stored_weights.h"
#include "model/decoder.h"
#include "support/edited_weights.h"
#include "support/environment.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/random_blocks.h"
#include "support/random_matrices.h"
#include "support/random_vptq.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

constexpr RuntimeOptions kOnGpu = {.threads = 1, .device = Device::Cuda};
constexpr RuntimeOptions kExact = {.threads = 1, .exact = true};

/// Halves keep 11 bits, and a result meets a few such roundings.
constexpr double kHalfError = 1e-3;
/// Where a format rounds, a value may fall on the other side. OrbitQuant's int8 stand-ins cost as much.
constexpr double kRoundingError = 0.012;
/// The bound on the default path's logits.
constexpr double kModelError = 0.03;

/// One token is prepared in the product's kernel. A few take one or more passes, and a batch another kernel.
const std::vector<size_t> every_path = {1, 3, 6, 11, 19};

void expect_same_product(const fs::path& model, const LinearSpec& spec, double tolerance,
                         const std::vector<size_t>& token_counts = every_path,
                         std::optional<size_t> activation_bits = {}) {
  Runtime cpu({.threads = 1, .exact = true, .activation_bits = activation_bits});
  Runtime gpu({.threads = 1, .device = Device::Cuda, .activation_bits = activation_bits});
  const LinearPtr exact = StoredWeights(model, cpu).linear(spec);
  const LinearPtr tested = StoredWeights(model, gpu).linear(spec);
  std::mt19937 random(3);
  for (const size_t tokens : token_counts) {
    const Matrix x = random_matrix(tokens, spec.in_features, random);
    Matrix expected(tokens, exact->out_features());
    Matrix wider(tokens, exact->out_features() + 1);
    std::ranges::fill(wider.values(), NAN);
    const Floats actual = wider.view().slice_columns(0, exact->out_features());
    exact->apply(x, expected);
    tested->apply(x, actual);
    EXPECT_LT(relative_l2(actual, expected), tolerance) << tokens << " tokens of " << spec.in_features;
    EXPECT_TRUE(std::isnan(wider.values().back()));
  }
}

struct Case {
  std::string method;  ///< empty for dense
  double tolerance = kHalfError;
  Options options{};
  std::optional<size_t> activation_bits{};

  std::string name() const {
    std::string text = method.empty() ? "dense" : method;
    for (const std::string& option : options.names()) text += option + *options.text(option);
    if (activation_bits) text += "_a" + std::to_string(*activation_bits);
    std::ranges::replace_if(text, [](char c) { return std::isalnum(c) == 0; }, '_');
    return text;
  }
};

void PrintTo(const Case& tested, std::ostream* stream) { *stream << tested.name(); }

class WithCase : public testing::TestWithParam<Case> {
 protected:
  fs::path compressed(const fs::path& source) const {
    if (GetParam().method.empty()) return source;
    fs::path output = source.string() + " compressed";
    compress_to(source, output, GetParam().method, {.threads = 1}, GetParam().options);
    return output;
  }

  const TempFolder folder;
};

const auto case_name = [](const auto& test) { return test.param.name(); };

using CudaProduct = WithCase;

INSTANTIATE_TEST_SUITE_P(
    Cuda, CudaProduct,
    testing::Values(Case{}, Case{"quanto:qint8"}, Case{"quanto:qint4"}, Case{"quanto:qint2", 2 * kHalfError},
                    Case{"quanto:qfloat8"}, Case{"quanto", kHalfError, {{"--weights", "qfloat8_e4m3fnuz"}}},
                    Case{"quanto", kHalfError, {{"--weights", "qfloat8_e5m2"}}},
                    Case{"orbitquant:w4a4", kRoundingError}, Case{"orbitquant:w4a8", kRoundingError},
                    Case{"orbitquant:w2a4", kRoundingError}, Case{"orbitquant:w3a3", kRoundingError},
                    Case{"orbitquant:w6a6", kRoundingError}, Case{"orbitquant:w4a4", kRoundingError, {}, 16},
                    Case{"slidesparse:2:8"}, Case{"slidesparse:2:6", kHalfError, {}, 16},
                    Case{"slidesparse:2:2", kHalfError, {{"--bitnet", ""}}},
                    Case{"slidesparse:2:8", kRoundingError, {{"--output-dtype", "fp8_e4m3"}}},
                    Case{"slidesparse:2:4", kHalfError, {{"--output-dtype", "f32"}}}),
    case_name);

// The widths give quanto each size of group, and OrbitQuant each last pass of its transform.
TEST_P(CudaProduct, FollowsTheExactPathOnAwkwardShapes) {
  for (const auto& [rows, columns] :
       {std::pair<size_t, size_t>{3, 75}, {53, 160}, {21, 192}, {7, 320}, {5, 8320}}) {
    const fs::path source = folder / std::to_string(columns);
    const DType dtype = columns % 128 == 0 ? DType::F16 : DType::BF16;  // or qint4 would leave them dense
    write_random_tensors(source, {{"layers.0.mlp.gate_proj.weight", dtype, {rows, columns}},
                                  {"layers.0.mlp.up_proj.weight", dtype, {2, columns}},
                                  {"layers.0.mlp.up_proj.bias", dtype, {2}}});
    expect_same_product(compressed(source),
                        {columns, {{"layers.0.mlp.gate_proj", rows}, {"layers.0.mlp.up_proj", 2}}},
                        GetParam().tolerance, every_path, GetParam().activation_bits);
  }
}

class Cuda : public testing::Test {
 protected:
  /// A model of one matrix.
  LinearSpec write_matrix(size_t rows, size_t columns, DType dtype = DType::BF16) const {
    write_random_tensors(source, {{"layers.0.mlp.up_proj.weight", dtype, {rows, columns}}});
    return {columns, {{"layers.0.mlp.up_proj", rows}}};
  }

  const TempFolder folder;
  const fs::path source = folder / "source";
  const fs::path output = folder / "output";
};

TEST_F(Cuda, MultipliesMoreRowsThanItHasWarps) {
  const size_t rows = Runtime(kOnGpu).backend->properties().capability == 0 ? 900 : 40'000;
  expect_same_product(source, write_matrix(rows, 40, DType::F16), kHalfError, {1, 2});
}

TEST_F(Cuda, PreparesTokensTooWideForSharedMemory) {
  const LinearSpec spec = write_matrix(2, 52'224);
  compress_to(source, output, "orbitquant:w4a4");
  expect_same_product(output, spec, kRoundingError, {2});
}

TEST_F(Cuda, SlidWeightsGiveTheSameIntegersInALargeBatch) {
  if (!Runtime(kOnGpu).backend->has_sparse_product()) GTEST_SKIP() << "cuSPARSELt was not found";
  const LinearSpec spec = write_matrix(37, 70);
  for (const std::string pattern : {"2:4", "2:6", "2:8"}) {
    compress_to(source, folder / pattern, "slidesparse:" + pattern);
    expect_same_product(folder / pattern, spec, 1e-4, {Decoder::kDeviceBatchTokens - 3});
  }
}

TEST_F(Cuda, RoundsActivationsInAndOutAsQuantoDoes) {
  const ModelShape shape = tiny_shape("qwen2");
  write_tiny_model(source, shape);
  const std::string attention = "model.layers.1.self_attn.";
  const LinearSpec spec = {shape.hidden, {{attention + "k_proj", 40}, {attention + "q_proj", 120}}};
  for (const auto& [weights, activations] : {std::pair{"qint8", "qint8"},
                                             {"qint4", "qint8"},
                                             {"qfloat8", "qint8"},
                                             {"qint8", "qfloat8_e5m2"},
                                             {"qint8", "qfloat8_e4m3fnuz"},
                                             {"qfloat8", "qfloat8"}}) {
    const fs::path model = folder / weights += activations;
    SCOPED_TRACE(model.filename());
    compress_to(source, model, "quanto", {}, {{"--weights", weights}, {"--activations", activations}});
    expect_same_product(model, spec, contains(activations, "float8") ? kRoundingError : 3 * kHalfError);
  }
}

TEST_F(Cuda, VectorCodebooksFollowTheExactPathInEveryLayout) {
  for (const vptq::Layout& layout : vptq::kLayouts) {
    SCOPED_TRACE(layout.scheme());
    vptq::RandomModule module(layout);
    module.open();
    expect_same_product(module.folder(), {layout.columns, {{"block.proj", layout.rows}}}, kHalfError);
  }
}

void expect_definitions(std::span<const CodedMatrix> matrices, const std::vector<size_t>& token_counts) {
  Runtime cpu(kExact);
  Runtime gpu(kOnGpu);
  std::mt19937 random(2);
  for (const CodedMatrix& matrix : matrices) {
    const LinearPtr exact = make_linear(std::array{matrix, matrix}, cpu);
    const LinearPtr tested = make_linear(std::array{matrix, matrix}, gpu);
    for (const size_t tokens : token_counts) {
      const Matrix x = random_matrix(tokens, matrix.columns(), random);
      Matrix expected(tokens, 2 * matrix.rows);
      Matrix actual(tokens, 2 * matrix.rows);
      exact->apply(x, expected);
      tested->apply(x, actual);
      EXPECT_LT(relative_l2(actual, expected),
                matrix.only_term<BlockTerm>() != nullptr ? 2 * kHalfError : 2 * kRoundingError)
          << matrix.name << ", " << tokens << " tokens";
    }
  }
}

std::vector<CodedMatrix> every_term() {
  std::vector<CodedMatrix> matrices = random_coded_matrices(5, 96);
  std::ranges::move(random_block_matrices(19), std::back_inserter(matrices));
  return matrices;
}

TEST_F(Cuda, EveryTermAndWidthFollowsItsDefinition) { expect_definitions(every_term(), {1, 19}); }

TEST_F(Cuda, ABatchOfTilesFollowsItsDefinitionWithoutWarpgroups) {
  Environment environment;
  environment.set(cuda::kTilesVariable, "1");
  environment.set(cuda::kWarpgroupsVariable, "0");
  expect_definitions(every_term(), {19});
}

// Each block has several tiles or jobs, and there is more than one band of panels.
TEST_F(Cuda, SharesOutALargeProduct) {
  const bool is_real = Runtime(kOnGpu).backend->properties().capability > 0;
  const size_t columns = is_real ? 2304 : 256;
  expect_definitions(std::array{random_block_matrix(gguf::Type::Q4_K, is_real ? 6003 : 230, columns)},
                     {1, 9, 130});
  expect_definitions(std::array{random_block_matrix(gguf::Type::Q8_0, is_real ? 2003 : 40, columns / 2)},
                     {1100});
}

TEST_F(Cuda, RunningOutOfMemoryIsAnErrorAndNotTheEnd) {
  Runtime runtime(kOnGpu);
  constexpr size_t kColumns = size_t{1} << 22;
  const device::Matrix too_large{.scheme = {.input = {.features = kColumns}},
                                 .rows = 2 * runtime.backend->properties().memory_bytes / kColumns};
  EXPECT_THAT([&] { runtime.backend->linear({&too_large, 1}); },
              fails_with("--device cuda", "out of memory"));
  expect_same_product(source, write_matrix(5, 9), kHalfError, {1});
}

/// Runs a prompt, then a few tokens, then single ones: the last of those are replays of a graph.
Matrix run_in_steps(const fs::path& model, const std::vector<Token>& tokens, const RuntimeOptions& options) {
  Runtime runtime(options);
  Decoder decoder(StoredWeights(model, runtime));
  Sequence sequence = decoder.new_sequence();
  Matrix logits(tokens.size(), decoder.vocabulary_size());
  for (const size_t count : std::vector<size_t>{tokens.size() - 6, 2, 1, 1, 1, 1}) {
    const size_t first = sequence.length();
    const ConstFloats hidden =
        decoder.forward(std::array{Decoder::Step{sequence, std::span(tokens).subspan(first, count)}});
    decoder.head().apply(hidden, logits.view().slice_rows(first, count));
  }
  return logits;
}

/// Each token on its own, so that one wrong step cannot hide among the others.
void expect_same_logits(ConstFloats actual, ConstFloats expected, double tolerance) {
  for (size_t token = 0; token < expected.rows; ++token) {
    ASSERT_LT(relative_l2(actual.slice_rows(token, 1), expected.slice_rows(token, 1)), tolerance)
        << "token " << token;
  }
}

using CudaModel = WithCase;

// Four-bit activations would turn any difference into a large one, so OrbitQuant's are left unrounded here.
INSTANTIATE_TEST_SUITE_P(Cuda, CudaModel,
                         testing::Values(Case{"quanto:qint8", 3 * kHalfError},
                                         Case{"quanto:qint4", 3 * kHalfError},
                                         Case{"vptq:v4-k256-256", 3 * kHalfError},
                                         Case{"orbitquant:w4a4", kModelError, {}, 16},
                                         Case{"slidesparse:2:8", kModelError}),
                         case_name);

TEST_P(CudaModel, FollowsTheExactPath) {
  write_tiny_model(folder / "source", tiny_shape("qwen2"));
  const fs::path model = compressed(folder / "source");
  const std::vector<Token> tokens = random_tokens(25);
  const std::optional<size_t> bits = GetParam().activation_bits;
  expect_same_logits(run_in_steps(model, tokens, {.device = Device::Cuda, .activation_bits = bits}),
                     run_model(model, tokens, {.exact = true, .activation_bits = bits}),
                     GetParam().tolerance);
}

TEST_F(Cuda, RunsEveryArchitecture) {
  std::vector<ModelShape> shapes = {tiny_shape("qwen3"), tiny_shape("bitnet"),      tiny_shape("mistral"),
                                    tiny_shape(),        tiny_shape("gemma3_text"), tiny_shape("gpt2")};
  shapes[0].head_dim = 128;
  shapes[0].heads = 2;
  shapes[0].tied = true;
  shapes[1].head_dim = 66;
  shapes[2].more_config = R"({"sliding_window": 5})";
  shapes[3].heads = 18;
  shapes[3].kv_heads = 1;
  shapes[4].head_dim = 256;
  shapes[4].heads = 2;
  shapes[4].kv_heads = 1;
  shapes[4].more_config =
      R"({"sliding_window": 5, "sliding_window_pattern": 2, "query_pre_attn_scalar": 900})";
  const std::vector<Token> tokens = random_tokens(41);
  for (const ModelShape& shape : shapes) {
    SCOPED_TRACE(shape.model_type);
    const fs::path model = folder / shape.model_type;
    write_tiny_model(model, shape);
    expect_same_logits(run_in_steps(model, tokens, kOnGpu), run_model(model, tokens, kExact), 5 * kHalfError);
  }
}

TEST_F(Cuda, MultipliesForModelsWhoseOtherStepsItLacks) {
  std::vector<ModelShape> shapes = hybrid_shapes();
  shapes.emplace_back(tiny_shape()).head_dim = 258;
  shapes.push_back(tiny_shape("bert"));
  const std::vector<Token> tokens = random_tokens(12);
  for (const ModelShape& shape : shapes) {
    const fs::path model = folder / shape.model_type;
    write_tiny_model(model, shape);
    EXPECT_LT(relative_l2(run_model(model, tokens, kOnGpu), run_model(model, tokens, kExact)), kModelError)
        << shape.model_type;
  }
}

TEST_F(Cuda, RunsAGgufAndPackedGroups) {
  write_gguf_source(folder / "source", {"llama", 1, 256, 256, 4, 1, 16, 260, true, 64});
  for (const std::string method : {"gguf:Q4_K_M", "compressed-tensors:w8a16"}) {
    compress_to(folder / "source", folder / method, method, {.threads = 1}, {{"--effort", "none"}});
    EXPECT_LT(
        relative_l2(run_model(folder / method, {3, 1}, kOnGpu), run_model(folder / method, {3, 1}, kExact)),
        kModelError)
        << method;
  }
}

TEST_F(Cuda, KeepsKeysAndValuesBeyondTheRangeOfHalves) {
  const std::vector<Token> tokens = random_tokens(41);
  for (const auto& [keys, values] : {std::pair{0x1p18F, 0x1p-30F}, {0x1p-30F, 0x1p18F}}) {
    const fs::path model = folder / std::to_string(keys);
    write_tiny_model(model);
    scale_keys_and_values(model, keys, values);
    expect_same_logits(run_in_steps(model, tokens, kOnGpu), run_model(model, tokens, kExact), 5 * kHalfError);
  }
}

TEST_F(Cuda, KeepsToTheExactPathBesideOutlierChannels) {
  write_tiny_model(source);
  add_outlier_channels(source);
  const std::vector<Token> tokens = random_tokens(25);
  for (const char* method : {"quanto:qint8", "quanto:qint4", "quanto:qfloat8"}) {
    SCOPED_TRACE(method);
    const fs::path model = folder / method;
    compress_to(source, model, method, {.threads = 1});
    expect_same_logits(run_in_steps(model, tokens, kOnGpu), run_model(model, tokens, kExact), kModelError);
  }
}

TEST_F(Cuda, OneStepServesSequencesOfDifferentLengths) {
  write_tiny_model(source);
  const std::vector<Token> tokens = random_tokens(260);
  const auto run = [&](const RuntimeOptions& options) {
    Runtime runtime(options);
    Decoder decoder(StoredWeights(source, runtime));
    Sequence longer = decoder.new_sequence();
    Sequence shorter = decoder.new_sequence();
    decoder.advance(longer, std::span(tokens).first(253));
    decoder.advance(shorter, std::span(tokens).last(9));
    shorter.rewind(4);
    // The longer sequence gets its second page between replays.
    Matrix results(15, decoder.spec().hidden);
    for (size_t step = 0; step < 5; ++step) {
      const std::span<const Token> next = std::span(tokens).subspan(3 * step, 3);
      const ConstFloats hidden = decoder.forward(
          std::array{Decoder::Step{shorter, next.first(2)}, Decoder::Step{longer, next.last(1)}});
      for (size_t i = 0; i < 3; ++i) std::ranges::copy(hidden.row(i), results.row(3 * step + i).begin());
    }
    return results;
  };
  expect_same_logits(run(kOnGpu), run(kExact), 3 * kHalfError);
}

/// A head that gives these logits for a state of 1.
LinearPtr head_of(const std::vector<float>& logits, Runtime& gpu) {
  const device::Matrix head{.scheme = {.input = {.features = 1}},
                            .rows = logits.size(),
                            .read_row = [](size_t, std::span<std::byte>) {},
                            .bias = logits};
  return gpu.backend->linear({&head, 1});
}

std::vector<Token> draw_from(const std::vector<float>& logits, size_t vocabulary, const Sampling& sampling,
                             size_t count) {
  Runtime gpu(kOnGpu);
  Sampler sampler(sampling, gpu.isa);
  std::vector<Draw> draws(count);
  std::ranges::generate(draws, [&] { return sampler.next_draw().value(); });
  return gpu.backend->draw(*head_of(logits, gpu), Matrix(count, 1), vocabulary, draws);
}

TEST_F(Cuda, DrawsTokensAsOftenAsTheCpuDoes) {
  // Three of the likely ones belong to one thread, one is in the last four, and the last is out of bounds.
  std::vector<float> logits(4103, -9);
  for (const auto& [token, logit] :
       {std::pair{1, 3.0F}, {2, 2.6F}, {4097, 2.0F}, {4101, 1.5F}, {700, 1.0F}, {33, 0.2F}, {4102, 50.0F}})
    logits[token] = logit;
  const size_t vocabulary = logits.size() - 1;
  const size_t count = Runtime(kOnGpu).backend->properties().capability > 0 ? 20'000 : 16;
  for (const Sampling& sampling :
       {Sampling{}, Sampling{.temperature = 1}, Sampling{.temperature = 2, .top_k = 4},
        Sampling{.temperature = 1, .top_p = 0.6F}, Sampling{.temperature = 3, .top_k = 5, .top_p = 0.7F},
        Sampling{.temperature = 2, .min_p = 0.4F}, Sampling{.temperature = 1e-30F}}) {
    constexpr size_t kCpuDraws = 20'000;
    Sampler sampler(sampling, Runtime().isa);
    const auto kind_of = [&](Token token) { return logits.at(token); };
    std::map<float, double> expected;
    std::map<float, double> actual;
    for (size_t i = 0; i < kCpuDraws; ++i) {
      std::vector<float> copy(logits.begin(), logits.end() - 1);
      expected[kind_of(sampler.choose(copy))] += 1.0 / kCpuDraws;
    }
    for (const Token token : draw_from(logits, vocabulary, sampling, count))
      actual[kind_of(token)] += 1.0 / static_cast<double>(count);
    for (const auto& [logit, share] : actual)
      EXPECT_TRUE(expected.contains(logit)) << logit << " at " << sampling.temperature;
    for (const auto& [logit, share] : expected)
      EXPECT_NEAR(actual[logit], share,
                  5 * std::sqrt(share * std::abs(1 - share) / static_cast<double>(count)) + 1e-3)
          << logit;
  }
}

TEST_F(Cuda, ADrawTakesTheFirstOfTheBestAndFailsAtNan) {
  EXPECT_THAT(draw_from({1, 0, 0, 0, 7, 7, 0, 0, 7}, 9, {}, 1), testing::ElementsAre(4));
  EXPECT_THAT(draw_from({1, NAN, 2}, 3, {.temperature = 1}, 1), testing::ElementsAre(Draw::kFailed));
}

TEST_F(Cuda, GeneratesWhatTheCpuDoesWithAndWithoutRules) {
  write_tiny_model(source);
  for (const float penalty : {1.0F, 5.0F}) {
    const auto text = [&](const RuntimeOptions& options) {
      Runtime runtime(options);
      Decoder decoder(StoredWeights(source, runtime));
      GenerationSettings settings{.max_tokens = 6};
      settings.rules.repetition_penalty = penalty;
      std::vector<Token> tokens;
      generate(decoder, random_tokens(3), settings, [&](Token token) { tokens.push_back(token); });
      return tokens;
    };
    EXPECT_THAT(text(kOnGpu), testing::AllOf(testing::SizeIs(6), text(kExact)));
  }
}

TEST_F(Cuda, AForkSharesPagesUntilItWrites) {
  write_tiny_model(source);
  Runtime runtime(kOnGpu);
  Decoder decoder(StoredWeights(source, runtime));
  const std::vector<Token> tokens = random_tokens(270);
  const auto next_state = [&](Sequence sequence) {
    const std::span<const float> state = decoder.advance(sequence, std::span(tokens).first(2)).row(0);
    return std::vector(state.begin(), state.end());
  };
  Sequence sequence = decoder.new_sequence();
  decoder.advance(sequence, tokens);
  const std::vector<float> expected = next_state(sequence.fork());
  Sequence fork = sequence.fork();
  EXPECT_EQ(decoder.cache_bytes_in_use(), decoder.cache_bytes(tokens.size()));
  fork.rewind(260);
  decoder.advance(fork, std::span(tokens).first(3));
  EXPECT_EQ(decoder.cache_bytes_in_use(), 3 * decoder.cache_bytes(1));
  EXPECT_EQ(next_state(std::move(sequence)), expected);
}

TEST_F(Cuda, RefusesACacheOfBytes) {
  write_tiny_model(source);
  Runtime runtime(kOnGpu);
  EXPECT_THAT([&] { Decoder(StoredWeights(source, runtime), CacheType::Q8); }, fails_with("only in 16 bits"));
}

TEST_F(Cuda, ReportsWeightsThatAreNotFinite) {
  write_tiny_model(source);
  compress_to(source, output, "slidesparse:2:8");
  overwrite_value(output, "model.layers.0.post_attention_layernorm.weight", 7, NAN);
  EXPECT_THAT([&] { run_model(output, {1}, kOnGpu); }, fails_with("NaN"));
}

}  // namespace
}  // namespace bitfold::test
