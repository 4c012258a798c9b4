#include "jobs/compress/held_out.h"

#include "base/progress.h"
#include "jobs/stored_weights.h"
#include "model/describe.h"
#include "model/head.h"
#include "quantize/streams.h"

namespace bitfold {

Quality score_held_out(const fs::path& output, const Weights& source, std::span<const Window> held_out,
                       Reporter& reporter) {
  const StoredWeights written(output, source.runtime());
  const ModelSpec written_spec = describe_model(written.checkpoint());
  const ModelSpec source_spec = describe_model(source.checkpoint());
  // A container may lack a sliding window, and hold the model to a shorter context instead.
  const std::vector<Window> text = sample_of(held_out, SIZE_MAX, written_spec.context);
  Progress progress(reporter, "scoring", 2 * source_spec.layers.size());
  const auto run = [&](const ModelSpec& spec, const Weights& weights) {
    Streams streams = embed(spec, weights, text);
    for (const LayerSpec& layer : spec.layers) {
      advance(spec, layer, weights, streams);
      release_pages(weights);
      progress.advance();
    }
    return streams;
  };
  const Streams expected = run(source_spec, source);
  const Streams actual = run(written_spec, written);
  const TokenScore score =
      divergences({source_spec, source, expected}, std::array{Ending{written_spec, written, actual}}).front();
  if (!has_head(source_spec, source))
    return {.tokens = count_tokens(text), .states = StateDistance::of(score)};
  return {count_tokens(text), score.kl, score.agreement};
}

std::vector<std::string> notes_on(const Quality& quality, double bits_per_weight) {
  constexpr double kRuinousKl = 0.7;
  constexpr double kRuinousCosine = 0.8;
  constexpr double kFewBits = 4.75;
  if (quality.states ? quality.states->cosine >= kRuinousCosine : quality.kl <= kRuinousKl)
    return {quality.sentence()};
  return {
      quality.sentence(),
      bits_per_weight < kFewBits
          ? "That ruins the model. Give it more bits, as `bitfold compress SOURCE OUT.gguf --bits 5` does."
          : "That ruins the model. Find a method that suits it with `bitfold compare SOURCE`."};
}

}  // namespace bitfold
