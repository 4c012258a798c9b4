// The commands of the same names. A model is a folder, a .safetensors file or a Hub name. Each result's
// `json` is all that the command prints with `--json`.
#pragma once

#include <optional>

#include "bitfold/flags.h"
#include "bitfold/reporter.h"

namespace bitfold {

struct Contents {
  std::string method;  ///< "dense" if nothing is compressed
  size_t module_count;
  /// Of the compressed modules, overheads included. Nothing where a bare manifest does not say.
  std::optional<double> bits_per_weight;
  std::string json;
};

struct Verdict {
  std::vector<std::string> problems;
  std::string json;

  bool ok() const { return problems.empty(); }
};

struct Score {
  /// NaN for a model with no head, whose hidden states `json` compares.
  double perplexity;
  /// From the model that `--reference` names, in nats a token.
  std::optional<double> kl;
  std::string json;
};

/// `flags` hold `--method` or `--like`. `output` appears only when it is whole.
BITFOLD_API Contents compress(const std::string& source, const std::string& output, const Flags& flags,
                              Reporter& reporter = Reporter::silent());

/// Also takes a bare manifest.
BITFOLD_API Contents inspect(const std::string& model, Reporter& reporter = Reporter::silent());

/// What is wrong with the checkpoint is returned, and not thrown.
BITFOLD_API Verdict verify(const std::string& model, const Flags& flags = {},
                           Reporter& reporter = Reporter::silent());

/// An empty `text_file` stands for a short text of bitfold's own.
BITFOLD_API Score evaluate(const std::string& model, const std::string& text_file, const Flags& flags = {},
                           Reporter& reporter = Reporter::silent());

}  // namespace bitfold
