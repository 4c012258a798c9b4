#pragma once

#include "base/progress.h"
#include "engine/generate.h"

namespace bitfold {

struct BenchmarkRequest {
  size_t prompt_tokens;
  size_t generated_tokens;
  size_t repeats;
  Sampling sampling;
  EngineSetup engine{};
};

/// 512 tokens and then 64, or what the context holds, chosen as the model's own files say.
BenchmarkRequest usual_benchmark(const Decoder& decoder, const fs::path& folder);

/// Medians. A phase with no tokens has a speed of 0.
struct Speeds {
  double prefill_tokens_per_s;
  double decode_tokens_per_s;

  /// An encoder does not decode.
  double decisive() const { return decode_tokens_per_s > 0 ? decode_tokens_per_s : prefill_tokens_per_s; }
};

/// Times `generate` on a prompt of random ids: prefill up to the first chosen token, then decode from there
/// on. A bare decoder, which cannot choose, is fed random ids.
Speeds benchmark(Decoder& decoder, const BenchmarkRequest& request, Reporter& reporter);

}  // namespace bitfold
