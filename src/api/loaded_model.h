#pragma once

#include "api/run_options.h"
#include "bitfold/reporter.h"
#include "jobs/evaluate.h"

namespace bitfold {

/// The model that the option MODEL names, and the machine to run it on.
struct LoadedModel {
  LoadedModel(const Options& options, Reporter& reporter);

  fs::path folder() const;
  /// Scores `text`, beside the model that `reference` names if there is one.
  Evaluation evaluate(const ScoredText& text, const std::optional<std::string>& reference,
                      Reporter& reporter);

  Runtime runtime;
  fs::path path;
  Decoder decoder;
};

}  // namespace bitfold
