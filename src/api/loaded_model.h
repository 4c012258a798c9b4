#pragma once

#include "api/run_options.h"
#include "bitfold/reporter.h"
#include "engine/engine.h"
#include "jobs/evaluate.h"

namespace bitfold {

/// The model that the option MODEL names, and the machine to run it on.
struct LoadedModel {
  LoadedModel(const Options& options, Reporter& reporter);

  fs::path folder() const;
  Engine make_engine(const Tokenizer& tokenizer);
  /// Scores `text`, beside the model that `reference` names if there is one.
  Evaluation evaluate(const ScoredText& text, const std::optional<std::string>& reference,
                      Reporter& reporter);

  Runtime runtime;
  fs::path path;
  Decoder decoder;
  std::optional<Decoder> draft_model;
  /// For one text at a time, as the options say.
  EngineSetup engine_setup;
};

}  // namespace bitfold
