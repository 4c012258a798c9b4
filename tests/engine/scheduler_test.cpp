#include "engine/scheduler.h"

#include <cmath>
#include <future>
#include <latch>

#include <gmock/gmock.h>

#include "engine/generate.h"
#include "jobs/stored_weights.h"
#include "support/models.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

using testing::HasSubstr;
using Tokens = std::vector<Token>;

constexpr size_t kVocabulary = 258;

/// A job of one task for each prompt, with what became of it.
struct Script {
  std::vector<Tokens> prompts;
  size_t length = 12;
  Sampling sampling{};
  /// Called on the scheduler's thread, after each token.
  std::function<void()> on_token = [] {};
  std::atomic<Job::Demand> demand = Job::Demand::Wanted;

  std::vector<Tokens> outputs{};
  size_t prompt_tokens_read = 0;
  bool reads_prompt = true;
};

class ScriptedTask final : public Task {
 public:
  ScriptedTask(Script& script, size_t index)
      : script_(script), index_(index), sampler_(script.sampling, default_isa()) {}

  std::span<const Token> prompt() const override { return script_.prompts[index_]; }
  bool reads_prompt() const override { return script_.reads_prompt; }
  size_t room() const override { return script_.length - script_.outputs[index_].size(); }
  void read(size_t /*first*/, ConstFloats hidden) override { script_.prompt_tokens_read += hidden.rows; }
  bool generates() const override { return true; }
  size_t top_logits() const override { return script_.sampling.top_logits(); }

  Token choose(std::span<float> logits) override { return sampler_.choose(logits); }
  bool accept(Token token) override {
    Tokens& output = script_.outputs[index_];
    output.push_back(token);
    script_.on_token();
    return output.size() < script_.length;
  }

 private:
  Script& script_;
  size_t index_;
  Sampler sampler_;
};

class ScriptedJob final : public Job {
 public:
  explicit ScriptedJob(Script& script) : script_(script) { script.outputs.resize(script.prompts.size()); }
  ~ScriptedJob() override { ending_.set_value(outcome_); }

  /// "finished", "dropped" or a failure.
  std::future<std::string> outcome() { return ending_.get_future(); }

  size_t task_count() const override { return script_.prompts.size(); }
  std::unique_ptr<Task> start(size_t index) override {
    return std::make_unique<ScriptedTask>(script_, index);
  }
  Demand demand() const override { return script_.demand; }
  void finish() override { outcome_ = "finished"; }
  void fail(std::string_view message) override { outcome_ = message; }

 private:
  Script& script_;
  std::promise<std::string> ending_;
  std::string outcome_ = "dropped";
};

class SchedulerTest : public testing::Test {
 protected:
  SchedulerTest() { write_random_model(folder / "dense", tiny_shape()); }

  void start(const SchedulerLimits& limits, const std::string& model = "dense", EngineSetup setup = {}) {
    setup.vocabulary_size = kVocabulary;
    engine.reset();
    decoder.emplace(StoredWeights(folder / model, runtime));
    scheduler.emplace(engine.emplace(*decoder, setup), limits);
  }

  std::future<std::string> submit(Script& script) {
    auto job = std::make_unique<ScriptedJob>(script);
    std::future<std::string> outcome = job->outcome();
    scheduler->submit(scheduler->admit(), std::move(job));
    return outcome;
  }

  /// The first script is held at its first token until the others have arrived.
  std::vector<std::string> run_together(const std::vector<Script*>& scripts) {
    std::latch running(1);
    std::latch arrived(1);
    scripts[0]->on_token = [&, next = scripts[0]->on_token, is_first = true]() mutable {
      if (std::exchange(is_first, false)) running.count_down();
      arrived.wait();
      next();
    };
    std::vector<std::future<std::string>> futures;
    futures.reserve(scripts.size());
    for (Script* script : scripts) {
      futures.push_back(submit(*script));
      running.wait();
    }
    arrived.count_down();
    std::vector<std::string> outcomes;
    outcomes.reserve(futures.size());
    for (auto& future : futures) outcomes.push_back(future.get());
    return outcomes;
  }

  /// The scheduler must be idle.
  void expect_as_alone(const Script& script) {
    for (size_t task = 0; task < script.prompts.size(); ++task) {
      Tokens alone;
      generate(*decoder, script.prompts[task],
               {.sampling = script.sampling, .max_tokens = script.length, .vocabulary_size = kVocabulary},
               [&](Token token) { alone.push_back(token); });
      EXPECT_EQ(script.outputs[task], alone);
    }
  }

  const TempFolder folder;
  Runtime runtime{{}};
  std::optional<Decoder> decoder;
  std::optional<Engine> engine;
  std::optional<Scheduler> scheduler;
};

TEST_F(SchedulerTest, ABatchGivesWhatEachSequenceGivesAlone) {
  compress_to(folder / "dense", folder / "qint8", "quanto:qint8");
  compress_to(folder / "dense", folder / "qint4", "quanto:qint4");
  std::mt19937 random(3);
  for (const char* model : {"qint8", "qint4"}) {
    start({.slots = 6, .prefill_chunk = 11}, model);
    std::array<Script, 9> scripts{};
    std::vector<Script*> all;
    for (size_t i = 0; i < scripts.size(); ++i) {
      Script& script = *all.emplace_back(&scripts[i]);
      for (size_t task = 0; task <= i % 3; ++task) {
        for (Token& token : script.prompts.emplace_back(1 + random() % 90))
          token = static_cast<Token>(random() % 256);
      }
      script.length = 5 + random() % 30;
      script.sampling = {.temperature = static_cast<float>(i % 2), .top_k = i % 3 * 5, .seed = i};
    }
    ASSERT_THAT(run_together(all), testing::Each("finished"));
    scheduler.reset();

    for (const Script& script : scripts) expect_as_alone(script);
  }
}

TEST_F(SchedulerTest, PastTheBudgetWorkWaitsOrIsPreempted) {
  compress_to(folder / "dense", folder / "qint8", "quanto:qint8");
  const size_t budget = Decoder(StoredWeights(folder / "qint8", runtime)).cache_bytes(512);
  start({}, "qint8", {.cache_bytes = budget, .kept_texts = 100, .drafts_ngrams = true});
  std::array<Script, 6> scripts{};
  std::vector<Script*> all;
  size_t most_bytes = 0;
  for (size_t i = 0; i < scripts.size(); ++i) {
    Script& script = *all.emplace_back(&scripts[i]);
    script.prompts = {random_tokens(10 + 20 * i)};
    script.length = 200;
    script.sampling = {.temperature = static_cast<float>(i % 2), .seed = i};
    script.reads_prompt = i % 3 == 0;
    script.on_token = [&] { most_bytes = std::max(most_bytes, decoder->cache_bytes_in_use()); };
  }
  ASSERT_THAT(run_together(all), testing::Each("finished"));
  EXPECT_GT(scheduler->preemptions(), 0);
  scheduler.reset();
  EXPECT_LE(most_bytes, budget);
  for (const Script& script : scripts) expect_as_alone(script);
}

TEST_F(SchedulerTest, TheChoicesOfAJobReadTheirPromptOnce) {
  start({}, "dense", {.sequences = 8, .kept_texts = 8});
  Script script{.prompts = std::vector(5, random_tokens(300)), .reads_prompt = false};
  ASSERT_EQ(submit(script).get(), "finished");
  EXPECT_EQ(engine->counts().cached_tokens, 4 * 299);
  EXPECT_THAT(script.outputs, testing::Each(script.outputs[0]));
}

TEST_F(SchedulerTest, ALongAnswerMakesWayAfterItsTurn) {
  start({.slots = 1, .turn_tokens = 20});
  Script slow{.prompts = {{1}}, .length = 100};
  size_t made_before = 0;
  Script quick{.prompts = {{2}}, .on_token = [&] { made_before = slow.outputs[0].size(); }};
  ASSERT_THAT(run_together({&slow, &quick}), testing::Each("finished"));
  EXPECT_EQ(made_before, 20);
  EXPECT_EQ(slow.outputs[0].size(), 100);
}

TEST_F(SchedulerTest, AStreamAdvancesAfterEveryChunkOfALongPrompt) {
  start({.prefill_chunk = 10});
  Script reader{.prompts = {random_tokens(95)}};
  std::vector<size_t> read;
  Script stream{.prompts = {{1}}, .on_token = [&] { read.push_back(reader.prompt_tokens_read); }};
  ASSERT_THAT(run_together({&stream, &reader}), testing::Each("finished"));
  EXPECT_THAT(read, testing::ElementsAre(0, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 95));
}

TEST_F(SchedulerTest, AJobOfManyTasksLetsOthersIn) {
  start({.slots = 2});
  Script large{.prompts = std::vector<Tokens>(20, {1})};
  bool was_early = false;
  Script small{.prompts = {{2}}, .on_token = [&] { was_early = large.outputs[3].empty(); }};
  ASSERT_THAT(run_together({&large, &small}), testing::Each("finished"));
  EXPECT_TRUE(was_early);
}

TEST_F(SchedulerTest, CancellingFreesTheSlotOrThePlaceInTheQueue) {
  start({.slots = 1});
  Script running{.prompts = {{1}, {2}}, .length = 500};
  Script waiting{.prompts = {{3}}};
  Script last{.prompts = {{4}}};
  running.on_token = [&] {
    if (running.outputs[0].size() == 3) running.demand = waiting.demand = Job::Demand::Cancelled;
  };
  EXPECT_THAT(run_together({&running, &waiting, &last}),
              testing::ElementsAre("dropped", "dropped", "finished"));
  EXPECT_THAT(running.outputs, testing::ElementsAre(testing::SizeIs(3), testing::IsEmpty()));
  EXPECT_EQ(waiting.prompt_tokens_read, 0);
  EXPECT_EQ(scheduler->admitted(), 0);
  EXPECT_EQ(scheduler->busy_slots(), 0);
}

TEST_F(SchedulerTest, APausedJobWaitsWhileOthersRun) {
  start({});
  Script paused{.prompts = {{1}}};
  Script other{.prompts = {{1}}};
  paused.on_token = [&] {
    if (paused.outputs[0].size() == 2) paused.demand = Job::Demand::Paused;
  };
  size_t made_meanwhile = 0;
  other.on_token = [&] {
    if (other.outputs[0].size() < other.length) return;
    made_meanwhile = paused.outputs[0].size();
    paused.demand = Job::Demand::Wanted;
  };
  ASSERT_THAT(run_together({&paused, &other}), testing::Each("finished"));
  EXPECT_EQ(made_meanwhile, 2);
  EXPECT_EQ(paused.outputs, other.outputs);
}

TEST_F(SchedulerTest, APausedJobGivesUpItsSlotsAndGoesOnAsItWould) {
  compress_to(folder / "dense", folder / "qint8", "quanto:qint8");
  start({.slots = 2, .prefill_chunk = 4}, "qint8");
  const std::vector<Tokens> prompts = {{1, 2}, random_tokens(70)};  // the second is paused within its prompt
  Script paused{.prompts = prompts};
  Script other{.prompts = prompts};
  paused.on_token = [&] {
    if (paused.outputs[0].size() == 3 && other.outputs[0].empty()) paused.demand = Job::Demand::Paused;
  };
  other.on_token = [&] {
    if (other.outputs[1].size() == other.length) paused.demand = Job::Demand::Wanted;
  };
  ASSERT_THAT(run_together({&paused, &other}), testing::Each("finished"));
  EXPECT_EQ(paused.outputs, other.outputs);
  EXPECT_EQ(paused.prompt_tokens_read, 72);
}

TEST_F(SchedulerTest, AdmitsAsManyAsTheSlotsAndTheQueue) {
  start({.slots = 2, .queue = 1});
  std::array tickets = {scheduler->admit(), scheduler->admit(), scheduler->admit()};
  ASSERT_THAT(tickets, testing::Each(testing::NotNull()));
  EXPECT_FALSE(scheduler->admit());
  tickets[0].reset();
  Script script{.prompts = {{1}}};
  EXPECT_EQ(submit(script).get(), "finished");
  EXPECT_EQ(scheduler->admitted(), 2);
}

TEST_F(SchedulerTest, AFailureEndsItsOwnJobAlone) {
  constexpr Token kPoisoned = 260;
  overwrite_value(folder / "dense", "model.embed_tokens.weight", kPoisoned * tiny_shape().hidden, NAN);
  start({});
  Script before{.prompts = {{1, 2}}};
  Script poisoned{.prompts = {{1}, {1, kPoisoned}}};
  Script unknown{.prompts = {{9999}}};
  Script throwing{.prompts = {{1}}, .on_token = [] { throw std::bad_alloc(); }};
  Script after{.prompts = {{1, 2}}};
  EXPECT_THAT(
      run_together({&before, &poisoned, &unknown, &throwing, &after}),
      testing::ElementsAre("finished", HasSubstr("NaN"), HasSubstr("9999"), "out of memory", "finished"));
  EXPECT_EQ(before.outputs, after.outputs);
}

}  // namespace
}  // namespace bitfold::test
