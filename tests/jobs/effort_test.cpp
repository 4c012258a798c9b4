// `--effort`, `--size` and `--bits`.
#include <cmath>

#include "containers/safetensors/tensor_writer.h"
#include "jobs/compress/compress.h"
#include "jobs/evaluate.h"
#include "jobs/stored_weights.h"
#include "jobs/verify/verify.h"
#include "quantize/folding.h"
#include "quantize/patched_weights.h"
#include "quantize/sampled_text.h"
#include "quantize/sensitivity.h"
#include "quantize/streams.h"
#include "support/asked.h"
#include "support/edited_weights.h"
#include "support/environment.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/temp_folder.h"
#include "weights/decode.h"

namespace bitfold::test {
namespace {

using testing::Contains;
using testing::HasSubstr;

class Efforts : public testing::Test, public Reporter {
 protected:
  Efforts() {
    environment.set("BITFOLD_CACHE", (folder / "cache").string());
    write_gguf_source(source, {"llama", 3, 64, 96, 4, 2, 16, 258, false, 128});
  }

  void inform(std::string_view message) override { messages.emplace_back(message); }

  CompressResult run(const std::string& method, const Options& options,
                     CalibrationRequest text = {.tokens = 2048}) {
    output = folder / std::to_string(++runs);
    return compress({source, {output}, Asked{.options = options}.method(method), {}, std::move(text)},
                    runtime, *this);
  }

  const TempFolder folder;
  Environment environment;
  const fs::path source = folder / "source";
  fs::path output;
  int runs = 0;
  Runtime runtime{{.threads = 2}};
  std::vector<std::string> messages;
};

class EffortOfMethod : public Efforts, public testing::WithParamInterface<std::string> {};

INSTANTIATE_TEST_SUITE_P(Formats, EffortOfMethod,
                         testing::Values("gguf:Q4_0", "compressed-tensors:w4a16", "quanto:qint4",
                                         "quanto:qint8", "orbitquant:w4a8", "slidesparse:2:8",
                                         "vptq:v2-k64-0"),
                         [](const auto& test) { return std::to_string(test.index); });

TEST_P(EffortOfMethod, TheNextModulesSeeWhatWasWritten) {
  const std::string name = "model.layers.1.mlp.up_proj";
  const Options options = {{"--effort", "normal"}};
  const Checkpoint dense(source);
  const std::unique_ptr<Encoder> encoder =
      make_encoder(dense, Asked{.options = options}.method(GetParam()), {});
  const Plan& plan = encoder->plan();
  const size_t index = std::ranges::find(plan.sources, name, &Module::name) - plan.sources.begin();

  // Any other target and any inputs will do.
  std::mt19937 random(1);
  const Tensor target = as_tensor(random_matrix(96, 64, random), name, dense);
  InputStatistics statistics{.tokens = 999, .mean_squares = std::vector(64, 1.0F), .hessian = Matrix(64, 64)};
  for (size_t i = 0; i < 64; ++i) statistics.hessian.row(i)[i] = 1;
  Matrix rounded(96, 64);
  run(GetParam(), options, {.tokens = 256});
  const fs::path weights = Checkpoint(output).weight_files().front();
  const Checkpoint before(output);
  FileLayout layout{.file_size = fs::file_size(weights)};
  for (const TensorSpec& tensor : plan.description.modules[index].tensors)
    layout.offsets.push_back(before.at(tensor.name).data - before.at(tensor.name).file->bytes().data());
  encoder->encode(index, {TensorWriter(weights, plan.written_tensors(index), layout), runtime, &statistics,
                          &target, rounded});

  const StoredWeights written(output, runtime);
  const Matrix stored =
      decode_all(written.reader()->matrix(*written.find_compressed(name), runtime.pool), runtime.pool);
  const std::vector<float> wanted = target.floats();
  EXPECT_LT(relative_l2(rounded, stored), 0.005);
  EXPECT_LT(relative_l2(stored, {wanted.data(), 96, 64}), 0.35);
}

TEST_P(EffortOfMethod, NormalIsScoredVerifiesAndRepeats) {
  const CompressResult result = run(GetParam(), {{"--effort", "normal"}}, {.tokens = 1024});
  EXPECT_GT(result.quality->kl, 0);
  EXPECT_LT(result.quality->kl, 0.2);
  EXPECT_THAT(result.summary.compressed.notes, Contains(HasSubstr("held-out")));
  EXPECT_THAT(verify(output, source, runtime, *this).problems, testing::IsEmpty());

  Runtime one({.threads = 1});
  compress({source,
            {folder / "again"},
            Asked{.options = {{"--effort", "normal"}}}.method(GetParam()),
            {},
            {.tokens = 1024}},
           one, *this);
  EXPECT_TRUE(bytes_of(Checkpoint(output).weight_files().front()) ==
              bytes_of(Checkpoint(folder / "again").weight_files().front()));
}

TEST_P(EffortOfMethod, AJobThatDiedGoesOnToTheSameBytes) {
  struct Death {};
  struct Watcher : Reporter {
    void inform(std::string_view message) override { resumed |= message.starts_with("resuming"); }
    bool resumed = false;
  } watcher;
  // It dies when the second layer is rounded, and only the first one's streams are saved.
  struct Mortal : Communicator {
    void barrier() override {
      if (++meetings == 5) throw Death{};
    }
    int meetings = 0;
  } mortal;
  const Options options = {{"--effort", "best"}};
  run(GetParam(), options, {.tokens = 1024});
  const CompressRequest request{
      source, {folder / "again"}, Asked{.options = options}.method(GetParam()), {}, {.tokens = 1024}};
  EXPECT_THROW(compress(request, runtime, watcher, mortal), Death);
  compress(request, runtime, watcher);
  EXPECT_TRUE(watcher.resumed);
  EXPECT_TRUE(bytes_of(Checkpoint(output).weight_files().front()) ==
              bytes_of(Checkpoint(folder / "again").weight_files().front()));
}

TEST_F(Efforts, EveryMethodWithWidthsMeetsABudget) {
  for (const char* method : {"quanto", "orbitquant", "vptq", "compressed-tensors"}) {
    SCOPED_TRACE(method);
    const CompressResult narrow = run(method, {{"--bits", "4.7"}}, {.tokens = 512});
    EXPECT_LE(*narrow.summary.compressed.bits_per_weight(), 4.7);
    const uint64_t bytes = *narrow.summary.size_bytes + 25'000;
    const CompressResult wide = run(method, {{"--size", std::to_string(bytes) + "B"}}, {.tokens = 512});
    EXPECT_LE(fs::file_size(Checkpoint(output).weight_files().front()), bytes);
    EXPECT_LT(wide.quality->kl, narrow.quality->kl);
    EXPECT_THAT(verify(output, source, runtime, *this).problems, testing::IsEmpty());
    EXPECT_THAT([&] { run(method, {{"--size", "20kB"}}); }, fails_with("the least is --size"));
  }
}

TEST_F(Efforts, NoBudgetNearTheLeastIsExceeded) {
  size_t met = 0;
  for (uint64_t bytes = 95'000; bytes < 120'000; bytes += 500) {
    try {
      run("quanto", {{"--size", std::to_string(bytes) + "B"}, {"--effort", "none"}});
      EXPECT_LE(fs::file_size(output / "model.safetensors"), bytes);
      ++met;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), HasSubstr("the least is"));
    }
  }
  EXPECT_THAT(met, testing::AllOf(testing::Gt(0), testing::Lt(50)));
}

TEST_F(Efforts, SetFixesTypesWithOrWithoutABudget) {
  const auto scheme_with = [&](const std::string& method, const std::string& type, Options options) {
    options.add("--set", "*.1.mlp.down_proj=" + type);
    return run(method, options, {.tokens = 256})
        .summary.compressed.find("model.layers.1.mlp.down_proj")
        ->scheme;
  };
  for (const Options& options : {Options{}, Options{{"--bits", "6"}}}) {
    EXPECT_EQ(scheme_with("quanto", "qint2", options), "qint2");
    EXPECT_THAT(scheme_with("compressed-tensors", "w8a16", options), HasSubstr("8"));
    EXPECT_EQ(scheme_with("vptq", "v2-k16", options), "v2-k16-0");
  }
  EXPECT_THAT([&] { run("quanto", {{"--set", "*.absent=qint4"}}); }, fails_with("matches none"));
  EXPECT_THAT([&] { run("compressed-tensors", {{"--set", "*.q_proj=w8a16"}}); }, fails_with("fuses"));
}

TEST_F(Efforts, AModelWithNoHeadIsCalibratedAndScoredByItsStates) {
  fs::remove_all(source);
  ModelShape shape = tiny_shape();
  shape.bare = true;
  write_tiny_model(source, shape);
  const StateDistance narrow = run("quanto", {{"--bits", "4.5"}}).quality.value().states.value();
  const StateDistance wide = run("quanto", {{"--bits", "7"}}).quality.value().states.value();
  EXPECT_LT(wide.relative_error, narrow.relative_error);
  EXPECT_GT(wide.cosine, narrow.cosine);

  Decoder model(StoredWeights(output, runtime));
  Decoder dense(StoredWeights(source, runtime));
  const Evaluation scored =
      evaluate(model, &dense, ScoredText{.context = 256, .max_tokens = 2048}.windows(dense, source), *this);
  EXPECT_FALSE(scored.perplexity);
  EXPECT_NEAR(scored.states.value().relative_error, wide.relative_error, 0.05 * wide.relative_error);
}

TEST_F(Efforts, AGgufOfAModelWithNoHeadIsScoredByItsStatesAndVerifies) {
  fs::remove_all(source);
  ModelShape shape = {"llama", 2, 64, 96, 4, 2, 16, 258, false, 128};
  shape.bare = true;
  write_gguf_source(source, shape);
  EXPECT_LT(run("gguf:Q8_0", {{"--effort", "normal"}}).quality.value().states.value().relative_error, 0.05);
  EXPECT_THAT(verify(output, source, runtime, *this).problems, testing::IsEmpty());
}

TEST_F(Efforts, NormalLosesLessThanQuick) {
  const auto kl_at = [&](const std::string& effort) {
    return run("quanto:qint2", {{"--effort", effort}}, {.tokens = 8192}).quality->kl;
  };
  EXPECT_LT(kl_at("normal"), kl_at("quick"));
}

TEST_F(Efforts, ABudgetIsMetAndMeasuredOnce) {
  double last_kl = HUGE_VAL;
  for (const uint64_t bytes : {90'000, 110'000}) {
    const CompressResult result = run("gguf", {{"--size", std::to_string(bytes / 1000) + "kB"}});
    EXPECT_LE(fs::file_size(output), bytes);
    EXPECT_GT(fs::file_size(output), bytes - 2000);
    EXPECT_LT(result.quality->kl, last_kl);
    last_kl = result.quality->kl;
  }
  EXPECT_EQ(std::ranges::count(messages, "using the measurements of an earlier run"), 1);

  const Description described =
      run("gguf", {{"--bits", "5.2"}, {"--set", "*.o_proj=Q8_0"}, {"--effort", "none"}}).summary.compressed;
  EXPECT_NEAR(*described.bits_per_weight(), 5.15, 0.05);
  EXPECT_EQ(described.find("model.layers.2.self_attn.o_proj")->scheme, "Q8_0");
  EXPECT_THAT([&] { run("gguf", {{"--bits", "3"}}); }, fails_with("the least is --bits 4.50"));
  EXPECT_THAT([&] { run("gguf", {{"--size", "10kB"}}); }, fails_with("the least is --size 0.09MB"));
}

TEST_F(Efforts, AModuleThatAddsLittleIsFoundToCostLittle) {
  scale_tensor(source, "model.layers.1.mlp.down_proj.weight",
               [](size_t /*row*/, size_t /*column*/) { return 1.0F / 32; });
  const StoredWeights weights(source, runtime);
  std::set<std::string> modules = {"lm_head", "model.embed_tokens"};
  for (const char* layer : {"0", "1", "2"})
    modules.insert(std::string("model.layers.") + layer + ".mlp.up_proj");
  const Sensitivities measured =
      measure_sensitivities(weights, sample_text(weights, 1024, 0, *this), modules, *this);
  ASSERT_EQ(measured.size(), modules.size());
  for (const auto& [module, sensitivity] : measured) {
    if (module.starts_with("model.layers.1")) continue;
    EXPECT_GT(sensitivity, 50 * measured.at("model.layers.1.mlp.up_proj")) << module;
  }
}

class UnevenColumns : public Efforts {
 protected:
  UnevenColumns() {
    const auto unevenness = [](size_t column) { return column % 8 == 0 ? 8.0F : 1.0F; };
    for (const std::string layer : {"model.layers.0.", "model.layers.1.", "model.layers.2."}) {
      scale_tensor(source, layer + "post_attention_layernorm.weight",
                   [&](size_t /*row*/, size_t column) { return 1 / unevenness(column); });
      scale_tensor(source, layer + "mlp.gate_proj.weight",
                   [&](size_t /*row*/, size_t column) { return unevenness(column); });
      scale_tensor(source, layer + "mlp.up_proj.weight",
                   [&](size_t row, size_t column) { return unevenness(column) / unevenness(row); });
      scale_tensor(source, layer + "mlp.down_proj.weight",
                   [&](size_t /*row*/, size_t column) { return unevenness(column); });
    }
  }
};

TEST_F(UnevenColumns, FoldingLeavesTheModelAsItWas) {
  Runtime exact({.threads = 2, .exact = true});
  const StoredWeights weights(source, exact);
  const std::vector<Window> text = sample_text(weights, 512, 0, *this);
  std::set<std::string> modules;
  for (const Tensor& tensor : weights.checkpoint().tensors())
    modules.insert(module_of_weight(tensor.name).value());
  modules.erase("model.layers.0.mlp.gate_proj");
  const Folds folds = choose_folds(weights, text, modules, Folding::ForWeights, *this);
  EXPECT_THAT(folds.rows, testing::SizeIs(2));
  EXPECT_FALSE(folds.gains.contains("model.layers.0.post_attention_layernorm"));

  const auto states_of = [&](const Weights& model) {
    Decoder decoder(model);
    Sequence sequence = decoder.new_sequence();
    return copy_of(decoder.advance(sequence, text.front()));
  };
  EXPECT_LT(relative_l2(states_of(FoldedWeights(weights, folds)), states_of(weights)), 1e-4);
}

TEST_F(UnevenColumns, FoldingLosesLessAndVerifies) {
  for (const char* method : {"gguf:Q4_0", "compressed-tensors:w4a16", "quanto:qint4"}) {
    SCOPED_TRACE(method);
    const Options options = {{"--effort", "normal"}};
    const double unfolded = run(method, options, {.tokens = 1024, .folds = false}).quality->kl;
    const CompressResult folded = run(method, options, {.tokens = 1024});
    EXPECT_LT(folded.quality->kl, 0.8 * unfolded);
    EXPECT_THAT(folded.summary.compressed.notes, Contains(HasSubstr("--no-folding")));
    EXPECT_THAT(verify(output, source, runtime, *this).problems, testing::IsEmpty());
  }
  scale_tensor(output, "model.layers.1.post_attention_layernorm.weight",
               [](size_t /*row*/, size_t column) { return column == 3 ? 1.1F : 1.0F; });
  EXPECT_THAT(verify(output, source, runtime, *this).problems,
              Contains(HasSubstr("layers.1.post_attention_layernorm")));
}

TEST_F(Efforts, AFileIsMixedWithTheModelsOwnText) {
  write_text(folder / "text.txt", std::string(5000, 'a'));
  const auto notes_with = [&](double share) {
    return run("gguf:Q4_0", {{"--effort", "quick"}}, {folder / "text.txt", 512, share})
        .summary.compressed.notes;
  };
  EXPECT_THAT(notes_with(0.25), Contains(HasSubstr("128 tokens of text.txt, and 384 tokens sampled")));
  EXPECT_THAT(notes_with(1), Contains("Calibration: 512 tokens of text.txt."));
}

}  // namespace
}  // namespace bitfold::test
