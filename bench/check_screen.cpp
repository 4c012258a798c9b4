// Checks the screen against the whole head over a real text, and counts the tokens it scores.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <functional>

#include <fmt/core.h>

#include "jobs/corpus/corpus.h"
#include "jobs/stored_weights.h"
#include "model/decoder.h"

namespace bitfold {
namespace {

constexpr size_t kContext = 2048;
constexpr size_t kTokens = 2048;

struct Tally {
  size_t best;
  size_t agreements = 0;
  std::vector<size_t> scored{};
};

std::vector<float> largest(const std::vector<float>& logits, size_t count) {
  std::vector<float> best(count);
  std::ranges::partial_sort_copy(logits, best, std::greater{});
  return best;
}

void check_screen(const fs::path& model, const fs::path& text) {
  Runtime runtime;
  Decoder decoder(StoredWeights(model, runtime));
  std::vector<float> whole(decoder.vocabulary_size());
  std::vector<float> screened(whole.size());
  std::vector<Tally> tallies = {{1}, {50}};
  const auto compare = [&](size_t /*first*/, ConstFloats hidden) {
    for (size_t i = 0; i < hidden.rows; ++i) {
      decoder.best_logits(hidden.slice_rows(i, 1), 0, whole);
      for (auto& [best, agreements, scored] : tallies) {
        decoder.best_logits(hidden.slice_rows(i, 1), best, screened);
        agreements += largest(screened, best) == largest(whole, best) ? 1 : 0;
        scored.push_back(screened.size() - std::ranges::count(screened, -INFINITY));
      }
    }
  };
  for (const Window& window : read_windows(text, Tokenizer(model), kContext, kTokens)) {
    Sequence sequence = decoder.new_sequence();
    decoder.forward(sequence, window, compare);
  }
  for (auto& [best, agreements, scored] : tallies) {
    std::ranges::sort(scored);
    fmt::print(
        "the best {}: the same at {} of {} positions; of {} tokens, a median of {} scored, at most {}\n",
        best, agreements, scored.size(), whole.size(), scored[scored.size() / 2], scored.back());
  }
}

}  // namespace
}  // namespace bitfold

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::fputs("usage: bitfold-check-screen MODEL_FOLDER TEXT_FILE\n", stderr);
    return 2;
  }
  bitfold::check_screen(argv[1], argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bitfold-check-screen: %s\n", error.what());
  return 1;
}
