// Models whose cache forgets: windows, and recurrent states.
#include "backends/cpu/kernels/attention_kernels.h"
#include "backends/cpu/sublayers/paged_cache.h"
#include "jobs/stored_weights.h"
#include "model/decoder.h"
#include "support/errors.h"
#include "support/models.h"
#include "support/temp_folder.h"

namespace bitfold::test {
namespace {

class Hybrid : public testing::TestWithParam<size_t> {
 protected:
  static fs::path write(const fs::path& path) {
    write_tiny_model(path, hybrid_shapes()[GetParam()]);
    return path;
  }

  /// Of the logits of `count` more tokens.
  double error_of_next(Sequence& sequence, size_t count) {
    const size_t first = sequence.length();
    Matrix logits(count, decoder.vocabulary_size());
    decoder.head().apply(
        decoder.forward(std::array{Decoder::Step{sequence, std::span(tokens).subspan(first, count)}}),
        logits);
    return relative_l2(logits, expected.view().slice_rows(first, count));
  }

  const TempFolder folder;
  const fs::path model = write(folder / "model");
  const std::vector<Token> tokens = random_tokens(300);
  const Matrix expected = run_model(model, tokens, {.exact = true});
  Runtime runtime{{.exact = true}};
  Decoder decoder{StoredWeights(model, runtime)};
};

TEST_P(Hybrid, AnyCutsOfTwoSequencesEqualOnePrefill) {
  std::mt19937 random(3);
  std::array sequences = {decoder.new_sequence(), decoder.new_sequence()};
  while (sequences[1].length() < 250) {
    const size_t short_first = sequences[0].length();
    const size_t long_first = sequences[1].length();
    const size_t count = 1 + random() % 40;
    const size_t skipped = random() % (count + 1);
    const std::array steps = {Decoder::Step{sequences[1], std::span(tokens).subspan(long_first, count)},
                              Decoder::Step{sequences[0], std::span(tokens).subspan(short_first, 1)}};
    Matrix logits(count + 1 - skipped, decoder.vocabulary_size());
    decoder.head().apply(decoder.forward(steps, skipped), logits);
    ASSERT_LT(relative_l2(logits.view().slice_rows(0, count - skipped),
                          expected.view().slice_rows(long_first + skipped, count - skipped)),
              1e-4);
    ASSERT_LT(
        relative_l2(logits.view().slice_rows(count - skipped, 1), expected.view().slice_rows(short_first, 1)),
        1e-4);
  }
}

TEST_P(Hybrid, GoesBackOnlyToWhereItCanGoOnFrom) {
  std::mt19937 random(4);
  Sequence sequence = decoder.new_sequence();
  ASSERT_TRUE(decoder.forgets());
  for (int round = 0; round < 40; ++round) {
    const size_t saved = sequence.length();
    if (round % 3 != 0) sequence.save();
    while (sequence.length() < std::min(saved + 80, tokens.size()))
      ASSERT_LT(
          error_of_next(sequence, std::min<size_t>(1 + random() % 60, tokens.size() - sequence.length())),
          1e-4);
    const size_t wanted = random() % (sequence.length() + 1);
    sequence.rewind(wanted);
    EXPECT_LE(sequence.length(), wanted);
    EXPECT_GE(sequence.length(), round % 3 != 0 && wanted >= saved ? saved : 0);
  }
}

TEST_P(Hybrid, EveryInstructionSetAgreesAndThreadsChangeNothing) {
  for (const Isa isa : available_isas()) {
    EXPECT_LT(relative_l2(run_model(model, tokens, {.isa = isa, .exact = true}), expected), 1e-4);
    EXPECT_EQ(relative_l2(run_model(model, tokens, {.threads = 1, .isa = isa}),
                          run_model(model, tokens, {.threads = 5, .isa = isa})),
              0);
  }
}

TEST_P(Hybrid, ACacheOfBytesIsCloseAndSmaller) {
  for (const Isa isa : available_isas()) {
    Runtime own({.isa = isa, .exact = true});
    Decoder narrow(StoredWeights(model, own), CacheType::Q8);
    Sequence sequence = narrow.new_sequence();
    Matrix logits(tokens.size(), narrow.vocabulary_size());
    narrow.head().apply(narrow.forward(std::array{Decoder::Step{sequence, tokens}}), logits);
    EXPECT_THAT(relative_l2(logits, expected), testing::AllOf(testing::Gt(0), testing::Lt(0.05)));
    EXPECT_LT(narrow.cache_bytes(tokens.size()), decoder.cache_bytes(tokens.size()));
  }
}

INSTANTIATE_TEST_SUITE_P(Families, Hybrid, testing::Range<size_t>(0, hybrid_shapes().size()));

TEST(Mixture, OfIntegerWeightsGivesATokenTheSameBitsInAnyBatch) {
  const TempFolder folder;
  ModelShape shape = tiny_shape("mixtral");
  shape.more_config = R"({"num_local_experts": 6, "num_experts_per_tok": 2})";
  write_tiny_model(folder / "dense", shape);
  compress_to(folder / "dense", folder / "small", "quanto", {}, {{"--quantize-head", ""}});
  const std::vector<Token> tokens = random_tokens(50);
  const Matrix alone = run_model(folder / "small", {tokens.begin(), tokens.begin() + 5});
  EXPECT_EQ(relative_l2(alone, run_model(folder / "small", tokens).view().slice_rows(0, alone.rows())), 0);
}

TEST(PagedCache, AWindowFreesThePagesThatItHasPassed) {
  const PastShape shape{.page_bytes = 64, .window = 100};
  PagePool pool;
  PagedCache cache(1);
  for (size_t position = 0; position < 20 * kPagePositions; ++position) {
    cache.reserve({&cache, position, 1}, {&shape, 1}, pool);
    ASSERT_LE(pool.bytes_in_use(), shape.bytes(position + 1, 1));
    for (size_t page = 0; page <= position / kPagePositions; ++page)
      ASSERT_EQ(cache.pages(0)[page] != nullptr, (page + 1) * kPagePositions + 99 > position);
  }
}

TEST(Encoder, TakesATextOnlyAsAWhole) {
  const TempFolder folder;
  write_tiny_model(folder.path(), tiny_shape("bert"));
  Runtime runtime;
  Decoder decoder(StoredWeights(folder.path(), runtime));
  const std::vector<Token> tokens = random_tokens(600);
  Sequence sequence = decoder.new_sequence();
  decoder.forward(sequence, tokens,
                  [](size_t /*first*/, ConstFloats hidden) { EXPECT_EQ(hidden.rows, 600); });
  EXPECT_THAT([&] { decoder.advance(sequence, std::span(tokens).first(1)); }, fails_with("cannot continue"));
}

}  // namespace
}  // namespace bitfold::test
