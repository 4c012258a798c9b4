// A mixture of experts. A batch's tokens are grouped by expert, so that each expert's weights are read once,
// and only if some token chose it.
#pragma once

#include "backends/cpu/sublayers/path.h"

namespace bitfold {

/// Which experts each token takes.
struct Routes {
  struct Choice {
    uint32_t expert;
    float weight;
  };

  /// The router's outputs, a row for each token.
  Matrix scores;
  /// `MixtureSpec::chosen` for each token, from the best down.
  std::vector<Choice> choices;
};

class Router {
 public:
  /// `spec` outlives it.
  Router(const SublayerSpec& spec, const LayerWeights& weights, Runtime& runtime);

  void route(ConstFloats hidden, Routes& routes) const;

 private:
  void choose(std::span<const float> scores, std::span<Routes::Choice> choices) const;

  const MixtureSpec& spec_;
  Runtime& runtime_;
  std::optional<Norm> norm_;
  LinearPtr linear_;
  std::vector<float> scales_;
};

class Mixture {
 public:
  /// The layers of a stack share one.
  struct Scratch {
    Routes routes;
    Matrix inputs;
    /// A row for each choice, with those of one expert together.
    Matrix outputs;
    std::vector<uint32_t> row_of_choice;
    std::vector<uint32_t> token_of_row;
    /// Each expert's first row, and then the end.
    std::vector<size_t> first_rows;
  };

  Mixture(const SublayerSpec& spec, const BodyContext& context);

  /// `normed` is `hidden` after the sublayer's norm. `update` holds the dense path's result, if there is one,
  /// and is given the whole sublayer's.
  void apply(ConstFloats hidden, ConstFloats normed, Floats update, Batch& batch, Scratch& scratch) const;

 private:
  void group_by_expert(Scratch& scratch) const;
  void run_experts(ConstFloats inputs, Batch& batch, Scratch& scratch) const;
  void combine(size_t token, const Scratch& scratch, std::span<float> update) const;

  const MixtureSpec& spec_;
  bool has_dense_path_;
  Runtime& runtime_;
  Router router_;
  std::vector<Path> experts_;
  std::optional<Norm> input_norm_;
  std::optional<Norm> output_norm_;
  std::optional<Norm> dense_output_norm_;
};

}  // namespace bitfold
