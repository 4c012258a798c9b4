#include <barrier>
#include <cmath>
#include <thread>

#include "backends/cpu/linear_algebra.h"
#include "base/json/json.h"
#include "engine/generate.h"
#include "formats/registry.h"
#include "jobs/compress/compress.h"
#include "jobs/evaluate.h"
#include "jobs/export.h"
#include "jobs/stored_weights.h"
#include "quantize/calibrate.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

class Jobs : public testing::Test {
 protected:
  Jobs() { write_tiny_model(source); }

  const TempFolder folder;
  const fs::path source = folder / "source";
  const fs::path output = folder / "output";
  Runtime runtime;
};

TEST_F(Jobs, WindowsStartWithBosAndDoNotOverlap) {
  write_text(folder / "text", "ab\r\ncde");
  const Tokenizer tokenizer(source);
  EXPECT_THAT(read_windows(folder / "text", tokenizer, 5, 100),
              ElementsAre(Window{256, 'a', 'b', '\n', 'c'}, Window{256, 'd', 'e'}));
  EXPECT_THAT(read_windows(folder / "text", tokenizer, 5, 2), ElementsAre(Window{256, 'a', 'b'}));
  write_text(folder / "text", "");
  EXPECT_THAT([&] { read_windows(folder / "text", tokenizer, 5, 100); }, fails_with("too little text"));
}

std::vector<double> log_softmax(std::span<const float> logits) {
  double total = 0;
  for (const double logit : logits) total += std::exp(logit);
  std::vector<double> logs(logits.begin(), logits.end());
  for (double& value : logs) value -= std::log(total);
  return logs;
}

TEST_F(Jobs, EvaluationEqualsItsDefinition) {
  write_random_model(output, tiny_shape(), /*seed=*/9);
  const std::vector<Window> windows = {random_tokens(600), random_tokens(3)};
  double loss = 0;
  double kl = 0;
  double agreements = 0;
  for (const Window& window : windows) {
    const Matrix logits = run_model(output, window);
    const Matrix reference_logits = run_model(source, window);
    for (size_t i = 0; i + 1 < window.size(); ++i) {
      const std::vector<double> q = log_softmax(logits.row(i));
      const std::vector<double> p = log_softmax(reference_logits.row(i));
      loss -= q[window[i + 1]];
      for (size_t token = 0; token < p.size(); ++token) kl += std::exp(p[token]) * (p[token] - q[token]);
      agreements +=
          std::ranges::max_element(p) - p.begin() == std::ranges::max_element(q) - q.begin() ? 1 : 0;
    }
  }
  Decoder model(StoredWeights(output, runtime));
  Decoder reference(StoredWeights(source, runtime));
  const Evaluation result = evaluate(model, &reference, windows, Reporter::silent());
  ASSERT_EQ(result.tokens, 601);
  EXPECT_NEAR(std::log(result.perplexity.value()), loss / 601, 1e-5);
  EXPECT_NEAR(result.comparison->kl, kl / 601, 1e-5);
  EXPECT_EQ(result.comparison->top1_agreement, agreements / 601);
}

TEST_F(Jobs, GenerationStopsAtAnyEndTokenTheLimitOrTheContext) {
  Decoder decoder(StoredWeights(source, runtime));
  std::vector<Token> made;
  const auto finish_of = [&](size_t prompt, const GenerationSettings& settings) {
    made.clear();
    return generate(decoder, random_tokens(prompt), settings, [&](Token token) { made.push_back(token); });
  };
  EXPECT_EQ(finish_of(698, {}), Finish::ContextFull);
  EXPECT_EQ(made.size(), 3);
  EXPECT_EQ(finish_of(4, {.sampling = {.temperature = 5}, .max_tokens = 50, .vocabulary_size = 10}),
            Finish::MaxTokens);
  EXPECT_THAT(made, testing::AllOf(testing::SizeIs(50), Each(testing::Lt(10))));

  finish_of(4, {.max_tokens = 1});
  write_text(source / "generation_config.json",
             R"({"eos_token_id": [269, )" + std::to_string(made[0]) + "]}");
  EXPECT_EQ(finish_of(4, default_generation(source, nullptr)), Finish::EndToken);
  EXPECT_THAT(made, testing::IsEmpty());
}

TEST_F(Jobs, CalibrationSeesWhatTheModelComputes) {
  ModelShape shape = tiny_shape();
  shape.bare = true;
  write_random_model(output, shape);
  const Window window = random_tokens(50);
  const Matrix hidden = run_model(output, window);
  Matrix expected(shape.hidden, shape.hidden);
  add_product(transposed(hidden), hidden, 1.0F / 50, expected, runtime);

  std::vector<std::string> order;
  Progress progress(Reporter::silent(), "", 1);
  const auto check = [&](const std::string& module, const InputStatistics& statistics) {
    order.push_back(module);
    EXPECT_EQ(statistics.tokens, 100);
    constexpr double kErrorOfWords = 3e-4;
    EXPECT_NEAR(statistics.mean_squares[7] / statistics.hessian.row(7)[7], 1, kErrorOfWords);
    EXPECT_TRUE(module != "lm_head" || relative_l2(statistics.hessian, expected) < kErrorOfWords);
  };
  const StoredWeights weights(output, runtime);
  calibrate(weights, std::array{window, window}, Calibration::Hessian,
            {"lm_head", "layers.1.self_attn.v_proj", "layers.0.mlp.down_proj"}, progress, check);
  EXPECT_THAT(order, ElementsAre("layers.0.mlp.down_proj", "layers.1.self_attn.v_proj", "lm_head"));
  EXPECT_THAT([&] { require_calibratable(weights, {"layers.0.mlp.up_proj", "pooler", "vae"}); },
              fails_with("pooler, vae"));
  EXPECT_THAT([&] { calibration_text(weights, {}, 0, Reporter::silent()); }, fails_with("no tokenizer.json"));
}

TEST_F(Jobs, CalibrationTextKeepsToItsBudgetAndItsSeed) {
  const StoredWeights weights(source, runtime);
  const auto sampled = [&](uint64_t seed) {
    return calibration_text(weights, {.tokens = 300}, seed, Reporter::silent());
  };
  const std::vector<Window> text = sampled(1);
  EXPECT_THAT(text, ElementsAre(testing::SizeIs(256), testing::SizeIs(44)));
  EXPECT_EQ(text, sampled(1));
  EXPECT_NE(text, sampled(2));

  write_text(folder / "text", std::string(6990, 'a') + std::string(6990, 'b'));
  const std::vector<Window> read = calibration_text(weights, {folder / "text", 1000}, 0, Reporter::silent());
  ASSERT_THAT(read, ElementsAre(testing::SizeIs(700), testing::SizeIs(300)));
  EXPECT_EQ(read[1].back(), 'b');
}

TEST_F(Jobs, TheSourceIsNeverWrittenTo) {
  const auto compressing_to = [&](const fs::path& path) {
    return [this, path] {
      compress({source, {path, true}, Method(format_named("quanto"))}, runtime, Reporter::silent());
    };
  };
  fs::create_directory_symlink(source, folder / "link");
  for (const fs::path& path : {source, source / "", source / "inner", folder.path(), folder / "link"}) {
    EXPECT_THAT(compressing_to(path), fails_with("overlaps the source")) << path;
  }
  EXPECT_NO_THROW(compressing_to(folder / "source-qint8")());
}

TEST_F(Jobs, AnExportKeepsEachTypeUnlessAskedAndWritesNoInfinity) {
  write_random_tensors(output, {{"up.weight", DType::BF16, {8, 8}}, {"router.bias", DType::F32, {8}}});
  overwrite_value(output, "router.bias", 3, 70'000.25F);
  const auto export_as = [&](std::optional<DType> dtype) {
    export_dense(output, {folder / "dense", true}, dtype, runtime, Reporter::silent());
    return Checkpoint(folder / "dense").at("router.bias").floats()[3];
  };
  EXPECT_EQ(export_as({}), 70'000.25F);
  EXPECT_EQ(export_as(DType::BF16), 70'144);
  EXPECT_THAT([&] { export_as(DType::F16); }, fails_with("router.bias", "float16 cannot hold"));
}

TEST_F(Jobs, AReferenceMustHaveTheModelsTokenizer) {
  fs::copy(source, output);
  EXPECT_NO_THROW(require_same_tokenizer(source, output, {'a', 'b'}));
  Json tokenizer = JsonView::read(source / "tokenizer.json").value();
  Json& vocabulary = tokenizer["model"]["vocab"];
  std::swap(vocabulary.front(), *std::next(vocabulary.begin()));
  write_json(output / "tokenizer.json", tokenizer);
  EXPECT_THAT([&] { require_same_tokenizer(source, output, {'a', 'b'}); },
              fails_with("its tokenizer is not"));
}

/// quanto, posing as a slow, calibrated method that is cut off after some modules.
class SlowFormat final : public Format {
 public:
  explicit SlowFormat(size_t allowance = SIZE_MAX) : allowance_(allowance) {}
  size_t encoded() const { return encoded_; }

  const MethodInfo& info() const override { return format_named("quanto").info(); }
  std::unique_ptr<Reader> open(const Checkpoint& /*checkpoint*/) const override { return nullptr; }
  std::optional<Description> describe(const JsonView& /*manifest*/) const override { return std::nullopt; }
  Planner configure(const std::string& preset, const Options& options) const override {
    return [this, plan = format_named("quanto").configure(preset, options)](const Checkpoint& source,
                                                                            const Recipe& recipe) {
      return std::make_unique<SlowEncoder>(*this, plan(source, recipe));
    };
  }

 private:
  class SlowEncoder final : public Encoder {
   public:
    SlowEncoder(const SlowFormat& format, std::unique_ptr<Encoder> inner)
        : format_(format), inner_(std::move(inner)), plan_(inner_->plan()) {
      plan_.resumable = true;
      plan_.calibration = Calibration::Norms;
    }
    const Plan& plan() const override { return plan_; }
    void finish(const fs::path& folder) override { inner_->finish(folder); }
    ModuleOutcome encode(size_t module, const EncodeContext& context) override {
      inner_->encode(module, context);
      if (format_.encoded_ == format_.allowance_) throw Error("the disk", "it is full", "free some space");
      ++format_.encoded_;
      return {context.statistics->mean_squares[0], {"Seen."}};
    }

   private:
    const SlowFormat& format_;
    std::unique_ptr<Encoder> inner_;
    Plan plan_;
  };

  size_t allowance_;
  mutable size_t encoded_ = 0;
};

class LongJobs : public Jobs {
 protected:
  Description run(const SlowFormat& format, const fs::path& path, uint64_t seed = 0,
                  Communicator& ranks = Communicator::alone()) const {
    Runtime own({.threads = 1});
    return compress({source, {path}, Method(format), {.seed = seed}, {.tokens = 64}}, own, Reporter::silent(),
                    ranks)
        .summary.compressed;
  }

  void expect_same_as_one_run(const Description& description) const {
    const Description expected = run(SlowFormat(), folder / "whole");
    EXPECT_TRUE(bytes_of(output / "model.safetensors") == bytes_of(folder / "whole/model.safetensors"));
    for (size_t i = 0; i < expected.modules.size(); ++i) {
      EXPECT_EQ(description.modules[i].relative_loss, expected.modules[i].relative_loss);
    }
    EXPECT_THAT(description.notes, testing::Contains(HasSubstr("and 12 more: Seen.")));
    EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 3) << "something was left behind";
  }
};

TEST_F(LongJobs, ResumeFromTheLastFinishedModule) {
  EXPECT_THROW(run(SlowFormat(9), output), Error);
  EXPECT_FALSE(fs::exists(output));
  const SlowFormat rerun;
  expect_same_as_one_run(run(rerun, output));
  EXPECT_EQ(rerun.encoded(), 5);
}

TEST_F(LongJobs, StartAfreshWhenTheRequestChanges) {
  EXPECT_THROW(run(SlowFormat(9), output, /*seed=*/1), Error);
  const SlowFormat rerun;
  expect_same_as_one_run(run(rerun, output));
  EXPECT_EQ(rerun.encoded(), 14);
}

TEST_F(LongJobs, AreKnownByTheirContentsAndOutliveOtherRequests) {
  EXPECT_THROW(run(SlowFormat(9), output), Error);
  EXPECT_THROW(run(SlowFormat(2), output, /*seed=*/1), Error);
  fs::last_write_time(source / "model.safetensors", fs::file_time_type{});
  const SlowFormat rerun;
  run(rerun, output);
  EXPECT_EQ(rerun.encoded(), 5);
}

TEST_F(LongJobs, StartAfreshWhenAWeightChangesInSecret) {
  EXPECT_THROW(run(SlowFormat(9), output), Error);
  const auto written = fs::last_write_time(source / "model.safetensors");
  overwrite_value(source, "model.norm.weight", 0, 2);
  fs::last_write_time(source / "model.safetensors", written);
  const SlowFormat rerun;
  run(rerun, output);
  EXPECT_EQ(rerun.encoded(), 14);
}

TEST_F(LongJobs, AreSharedAmongRanks) {
  struct Pair final : Communicator {
    Pair(size_t own_rank, std::barrier<>& shared) : place(own_rank), meeting(shared) {}
    size_t size() const override { return 2; }
    size_t rank() const override { return place; }
    void barrier() override { meeting.arrive_and_wait(); }

    size_t place;
    std::barrier<>& meeting;
  };
  std::barrier barrier(2);
  Pair leader(0, barrier);
  Pair follower(1, barrier);
  const SlowFormat first;
  const SlowFormat second;
  std::thread thread([&] { run(second, output, 0, follower); });
  const Description description = run(first, output, 0, leader);
  thread.join();
  expect_same_as_one_run(description);
  EXPECT_EQ(first.encoded() + second.encoded(), 14);
  EXPECT_GE(std::min(first.encoded(), second.encoded()), 5);
}

}  // namespace
}  // namespace bitfold::test
