#include "jobs/compare/compare.h"

#include <cstdlib>

#include "base/os/scratch_folder.h"
#include "formats/registry.h"
#include "jobs/compare/text_overlap.h"
#include "jobs/compress/compress.h"
#include "jobs/stored_weights.h"
#include "support/asked.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

std::string random_letters(size_t count, uint32_t seed) {
  std::mt19937 random(seed);
  std::string text(count, ' ');
  for (char& letter : text) letter = static_cast<char>('a' + random() % 26);
  return text;
}

class Compare : public testing::Test {
 protected:
  Compare() {
    ModelShape shape = tiny_shape();
    shape.context = 64;
    write_tiny_model(request.source, shape);
    write_text(*request.text.file, random_letters(150, 1));
    write_text(*request.calibration.file, random_letters(2000, 2));
    fs::create_directory(scratch);
    setenv("TMPDIR", scratch.c_str(), 1);
  }
  ~Compare() override { setenv("TMPDIR", folder.path().parent_path().c_str(), 1); }

  void add(const std::string& method, const Asked& asked = {}) {
    request.candidates.push_back({method, asked.method(method), asked.recipe()});
  }

  const TempFolder folder;
  const fs::path scratch = folder / "scratch";
  CompareRequest request{.source = folder / "model",
                         .text = {folder / "text.txt"},
                         .calibration = {folder / "calibration.txt", 300}};
  Runtime runtime{{.threads = 1}};
};

TEST_F(Compare, EachRowIsWhatCompressAndEvalWouldGive) {
  add("quanto");
  add("slidesparse", {.options = {{"--mode", "sparsegpt"}}, .include = {"*.1.*"}});
  add("orbitquant", {.options = {{"--block-size", "64"}}});
  add("slidesparse", {.preset = "2:4", .options = {{"--mode", "wanda"}}});
  const CompareResult result = compare(request, {.threads = 1}, Reporter::silent());
  EXPECT_TRUE(fs::is_empty(scratch));
  ASSERT_EQ(result.rows.size(), 5);
  EXPECT_EQ(result.rows[0].name, "dense");
  EXPECT_EQ(result.rows[0].measures->bits_per_weight, 16);
  EXPECT_FALSE(result.rows[3].measures);
  EXPECT_THAT(result.rows[3].failure, testing::HasSubstr("does not divide"));
  EXPECT_THAT(result.rows[2].measures->layer_errors, testing::ElementsAre(0, testing::Gt(0.05)));

  Decoder dense(StoredWeights(request.source, runtime));
  for (const size_t row : {1, 2, 4}) {
    const Candidate& candidate = request.candidates[row - 1];
    const fs::path output = folder / std::to_string(row);
    const CompressResult written =
        compress({request.source, {output}, candidate.method, candidate.recipe, request.calibration}, runtime,
                 Reporter::silent());
    Decoder model(StoredWeights(output, runtime));
    const Evaluation expected =
        evaluate(model, &dense, request.text.windows(dense, request.source), Reporter::silent());
    const Measures& measures = result.rows[row].measures.value();
    EXPECT_EQ(measures.size_bytes, written.summary.size_bytes);
    EXPECT_EQ(measures.perplexity, expected.perplexity);
    EXPECT_EQ(measures.kl, expected.comparison->kl);
    EXPECT_EQ(measures.top1_agreement, expected.comparison->top1_agreement);
    EXPECT_EQ(measures.calibrated, row > 1);
    EXPECT_EQ(result.rows[0].measures->perplexity, expected.comparison->reference_perplexity);
  }
}

TEST_F(Compare, AnExistingCheckpointIsARowAndNoTextIsNeeded) {
  request.text = {.max_tokens = 200};
  add("quanto:qint4");
  add("quanto");
  compress({request.source, {folder / "made"}, request.candidates[0].method}, runtime, Reporter::silent());
  request.candidates.push_back({.name = "made", .existing = folder / "made"});
  const CompareResult result = compare(request, {.threads = 1}, Reporter::silent());
  EXPECT_GT(result.rows[1].measures.value().kl, result.rows[2].measures.value().kl);
  EXPECT_EQ(result.rows[3].measures.value().kl, result.rows[1].measures->kl);
  EXPECT_EQ(result.rows[3].measures->answers, result.rows[1].measures->answers);
  EXPECT_FALSE(result.rows[3].measures->answers.empty());
}

TEST(Recommendation, IsTheSmallestThatLosesLittleOrElseTheNearest) {
  const auto row = [](uint64_t size, double kl) {
    return CompareRow{"", Measures{.size_bytes = size, .kl = kl}};
  };
  EXPECT_EQ(recommend({row(100, 0), row(50, 0.001), row(30, 0.04), {"failed"}, row(20, 0.3)}), 2);
  EXPECT_EQ(recommend({row(100, 0), row(20, 0.3), row(25, 0.1)}), 2);
  EXPECT_EQ(recommend({row(100, 0), {"failed"}}), std::nullopt);
}

TEST_F(Compare, ARowWithASeedOfItsOwnCalibratesOnItsOwnText) {
  request.calibration.file.reset();
  for (const uint64_t seed : {0, 5}) add("slidesparse", {.options = {{"--mode", "wanda"}}, .seed = seed});
  const CompareResult both = compare(request, {.threads = 1}, Reporter::silent());
  EXPECT_NE(both.rows[1].measures->kl, both.rows[2].measures->kl);

  const Candidate& seeded = request.candidates[1];
  compress({request.source, {folder / "out"}, seeded.method, seeded.recipe, request.calibration}, runtime,
           Reporter::silent());
  Decoder model(StoredWeights(folder / "out", runtime));
  const std::vector<Window> windows = request.text.windows(model, request.source);
  EXPECT_EQ(both.rows[2].measures->perplexity,
            evaluate(model, nullptr, windows, Reporter::silent()).perplexity);
}

TEST_F(Compare, CalibrationNeverSeesTheScoredTokens) {
  const std::string text = random_letters(2000, 2);
  const Tokenizer tokenizer(request.source);
  const auto repeats = [&](const std::string& scored) {
    write_text(*request.text.file, scored);
    return repeats_scored_text(read_windows(*request.calibration.file, tokenizer, 200, SIZE_MAX),
                               read_windows(*request.text.file, tokenizer, 50, SIZE_MAX), 1);
  };
  EXPECT_TRUE(repeats(text.substr(777, 40)));
  EXPECT_TRUE(repeats(random_letters(9000, 3) + text.substr(300, 400)));
  EXPECT_FALSE(repeats(random_letters(300, 3) + text.substr(300, 60)));

  request.text.file = *request.calibration.file;
  add("slidesparse", {.options = {{"--mode", "wanda"}}});
  EXPECT_THAT([&] { compare(request, {.threads = 1}, Reporter::silent()); }, fails_with("repeats the text"));
  EXPECT_TRUE(fs::is_empty(scratch));
}

TEST_F(Compare, AnInterruptIsNoFailedRowAndLeavesNothing) {
  struct Interrupt {};
  struct Interrupter : Reporter {
    void inform(std::string_view /*message*/) override { throw Interrupt{}; }
  } interrupter;
  add("quanto");
  EXPECT_THROW(compare(request, {.threads = 1}, interrupter), Interrupt);
  EXPECT_TRUE(fs::is_empty(scratch));
}

TEST_F(Compare, ScratchFoldersOfTheDeadAreRemovedAndThoseOfTheLivingKept) {
  const ScratchFolder living;
  write_text(living / "work", "in progress");
  const fs::path dead = (living / "").parent_path().string() + "-copy";
  fs::copy(living / "", dead);
  write_text(scratch / "unrelated/locked", "");
  const ScratchFolder next;
  EXPECT_FALSE(fs::exists(dead));
  EXPECT_TRUE(fs::exists(living / "work"));
  EXPECT_TRUE(fs::exists(scratch / "unrelated"));
}

TEST(Unbeaten, ARowFallsOnlyToOneThatIsNoWorseInQuality) {
  const auto row = [](uint64_t size, double kl, double decode) {
    return CompareRow{.measures = Measures{.size_bytes = size, .kl = kl, .speeds = {1, decode}}};
  };
  std::vector<CompareRow> rows = {row(16, 0, 10),   row(8, 0.01, 20), row(4, 0.2, 30), row(4, 0.3, 31),
                                  row(12, 0.4, 60), row(2, 0.5, 5),   row(2, 0.5, 5),  {.failure = "none"}};
  mark_unbeaten(rows);
  std::string marks;
  for (const CompareRow& each : std::span(rows).first(7)) {
    marks += std::string{each.measures->unbeaten_on_size ? 'z' : '-',
                         each.measures->unbeaten_on_speed ? 'p' : '-', ' '};
  }
  EXPECT_EQ(marks, "zp zp zp -- -p z- z- ");
}

}  // namespace
}  // namespace bitfold::test
