#include "jobs/benchmark.h"

#include <algorithm>
#include <random>

#include "base/median.h"

namespace bitfold {
namespace {

Speeds time_once(Decoder& decoder, const BenchmarkRequest& request) {
  std::mt19937 random(static_cast<uint32_t>(request.sampling.seed));
  const auto random_token = [&] { return static_cast<Token>(random() % decoder.vocabulary_size()); };
  std::vector<Token> prompt(std::max<size_t>(request.prompt_tokens, 1));
  std::ranges::generate(prompt, random_token);

  const Stopwatch stopwatch;
  std::vector<double> arrivals;
  if (decoder.has_head()) {
    Engine engine(decoder, request.engine);
    generate(engine, prompt, {.sampling = request.sampling, .max_tokens = 1 + request.generated_tokens},
             [&](Token) { arrivals.push_back(stopwatch.seconds()); });
  } else {
    Sequence sequence = decoder.new_sequence();
    for (size_t step = 0; step <= request.generated_tokens; ++step) {
      decoder.advance(sequence, step == 0 ? prompt : std::vector{random_token()});
      arrivals.push_back(stopwatch.seconds());
    }
  }
  const auto rate = [](size_t tokens, double seconds) {
    return tokens == 0 ? 0 : static_cast<double>(tokens) / seconds;
  };
  return {rate(request.prompt_tokens, arrivals.front()),
          rate(request.generated_tokens, arrivals.back() - arrivals.front())};
}

}  // namespace

BenchmarkRequest usual_benchmark(const Decoder& decoder, const fs::path& folder) {
  return {.prompt_tokens = std::min<size_t>(512, decoder.context() / 2),
          .generated_tokens = decoder.spec().is_causal() ? std::min<size_t>(64, decoder.context() / 4) : 0,
          .repeats = 3,
          .sampling = default_sampling(folder)};
}

Speeds benchmark(Decoder& decoder, const BenchmarkRequest& request, Reporter& reporter) {
  decoder.require_context(std::max<size_t>(request.prompt_tokens, 1) + request.generated_tokens,
                          "the benchmark");
  Progress progress(reporter, "benchmarking", request.repeats);
  const size_t warm_up_tokens = std::min<size_t>(request.generated_tokens, 1);
  time_once(decoder, {.prompt_tokens = 1, .generated_tokens = warm_up_tokens, .sampling = request.sampling});

  std::vector<double> prefill;
  std::vector<double> decode;
  for (size_t repeat = 0; repeat < request.repeats; ++repeat) {
    const Speeds speeds = time_once(decoder, request);
    prefill.push_back(speeds.prefill_tokens_per_s);
    decode.push_back(speeds.decode_tokens_per_s);
    progress.advance();
  }
  return {median(prefill), median(decode)};
}

}  // namespace bitfold
