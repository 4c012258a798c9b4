#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/format.h"
#include "jobs/benchmark.h"
#include "jobs/compress/calibration_text.h"
#include "jobs/evaluate.h"

namespace bitfold {

/// One way to compress the model, or one that was compressed already.
struct Candidate {
  std::string name;
  Method method;
  Recipe recipe;
  /// Stands in for the method and the recipe.
  std::optional<fs::path> existing{};
  /// The options of `compress` that make it.
  std::vector<std::string> options{};
};

struct CompareRequest {
  fs::path source;
  std::vector<Candidate> candidates;
  ScoredText text;
  CalibrationRequest calibration;
};

struct Measures {
  /// What rows are ranked by.
  double loss() const { return states ? states->relative_error : kl; }

  /// Of the weight files.
  uint64_t size_bytes = 0;
  /// Of the compressed modules, overheads included; for a dense model, of its linear modules.
  double bits_per_weight = 0;
  double perplexity = 0;
  double kl = 0;
  double top1_agreement = 1;
  Speeds speeds{};
  /// What `compress` would take by itself, so with the shared calibration if the method uses it.
  double compress_seconds = 0;
  bool calibrated = false;
  /// See `LayerProbe`.
  std::vector<double> layer_errors;
  std::vector<std::string> notes;
  /// For a model with no head, in place of the perplexity, KL and top-1.
  std::optional<StateDistance> states{};
  std::vector<std::string> answers{};

  /// No other row is nearer to the source and yet as small; or as fast to decode.
  bool unbeaten_on_size = false;
  bool unbeaten_on_speed = false;
};

struct CompareRow {
  std::string name;
  /// Nothing if the method failed, for the reason in `failure`.
  std::optional<Measures> measures;
  std::string failure;
};

struct CompareResult {
  /// The source, and then each candidate.
  std::vector<CompareRow> rows;
  size_t scored_tokens = 0;
  size_t context = 0;
  size_t calibration_tokens = 0;
  double calibration_seconds = 0;
  BenchmarkRequest benchmark{};
  Device device{};
  Isa isa{};
  size_t threads = 0;
  std::string processor{};
};

/// Compresses, scores and times each candidate in turn, in a `ScratchFolder`. The calibration and the
/// source's outputs are computed once. `machine.device` is where models are scored and timed.
CompareResult compare(const CompareRequest& request, const RuntimeOptions& machine, Reporter& reporter);

/// Timings are noisy, so a row that is slower by no more than this share counts as just as fast.
constexpr double kSpeedTolerance = 0.1;

/// Sets both marks of each row that has measures.
void mark_unbeaten(std::vector<CompareRow>& rows);

/// A loss that is hard to notice: as a KL divergence, or as the error of hidden states.
constexpr double kSlightLoss = 0.05;

/// The smallest row with such a loss, or else the nearest to the source. Nothing if every candidate failed.
std::optional<size_t> recommend(const std::vector<CompareRow>& rows);

}  // namespace bitfold
