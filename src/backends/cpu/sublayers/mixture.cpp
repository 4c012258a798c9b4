#include "backends/cpu/sublayers/mixture.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/kernels/panel.h"

namespace bitfold {

Router::Router(const SublayerSpec& spec, const LayerWeights& weights, Runtime& runtime)
    : spec_(*spec.mixture),
      runtime_(runtime),
      norm_(optional_norm(spec.router_norm(), weights, runtime.isa)),
      linear_(weights.linear(spec_.router)),
      scales_(spec_.scales ? weights.array(*spec_.scales) : std::vector<float>(spec_.experts.size(), 1)) {}

void Router::route(ConstFloats hidden, Routes& routes) const {
  thread_local Matrix inputs;
  routes.scores.reshape(hidden.rows, linear_->out_features());
  const ConstFloats x = normed(norm_, hidden, inputs, runtime_.pool);
  // A router stays in floats, whose sums depend on the batch unless it is small. Their last digits would flip
  // the codes of later activations.
  const size_t at_once = runtime_.backend != nullptr ? x.rows : kStreamingTokens;
  for (size_t first = 0; first < x.rows; first += at_once) {
    const size_t count = std::min(at_once, x.rows - first);
    linear_->apply(x.slice_rows(first, count), routes.scores.view().slice_rows(first, count));
  }
  routes.choices.resize(hidden.rows * spec_.chosen);
  for_each_token(runtime_.pool, hidden.rows, [&](size_t token) {
    choose(routes.scores.row(token).first(spec_.experts.size()),
           std::span(routes.choices).subspan(token * spec_.chosen, spec_.chosen));
  });
}

void Router::choose(std::span<const float> scores, std::span<Routes::Choice> choices) const {
  // By insertion, which a NaN cannot upset. A tie goes to the lower index.
  for (uint32_t expert = 0; expert < scores.size(); ++expert) {
    size_t place = std::min<size_t>(expert, choices.size());
    for (; place > 0 && scores[expert] > choices[place - 1].weight; --place) {
      if (place < choices.size()) choices[place] = choices[place - 1];
    }
    if (place < choices.size()) choices[place] = {expert, scores[expert]};
  }
  const float best = choices.front().weight;
  float total = 0;
  for (Routes::Choice& choice : choices) total += choice.weight = std::exp(choice.weight - best);
  if (!spec_.renormalizes) {
    total = 0;
    for (const float score : scores) total += std::exp(score - best);
  }
  for (Routes::Choice& choice : choices) choice.weight *= scales_[choice.expert] / total;
}

Mixture::Mixture(const SublayerSpec& spec, const BodyContext& context)
    : spec_(*spec.mixture),
      has_dense_path_(spec.dense.has_value()),
      runtime_(context.runtime),
      router_(spec, context.weights, runtime_) {
  experts_.reserve(spec_.experts.size());
  for (const PathSpec& expert : spec_.experts) experts_.emplace_back(expert, context);
  if (!spec_.norms) return;
  input_norm_.emplace(spec_.norms->input, context.weights, runtime_.isa);
  output_norm_.emplace(spec_.norms->output, context.weights, runtime_.isa);
  dense_output_norm_.emplace(spec_.norms->dense_output, context.weights, runtime_.isa);
}

void Mixture::apply(ConstFloats hidden, ConstFloats normed, Floats update, Batch& batch,
                    Scratch& scratch) const {
  router_.route(hidden, scratch.routes);
  group_by_expert(scratch);
  run_experts(input_norm_ ? bitfold::normed(input_norm_, hidden, scratch.inputs, runtime_.pool) : normed,
              batch, scratch);
  for_each_token(runtime_.pool, update.rows,
                 [&](size_t token) { combine(token, scratch, update.row(token)); });
}

void Mixture::group_by_expert(Scratch& scratch) const {
  const std::vector<Routes::Choice>& choices = scratch.routes.choices;
  std::vector<size_t>& ends = scratch.first_rows;
  ends.assign(experts_.size() + 1, 0);
  for (const Routes::Choice& choice : choices) ++ends[choice.expert];
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  scratch.row_of_choice.resize(choices.size());
  scratch.token_of_row.resize(choices.size());
  for (size_t i = choices.size(); i-- > 0;) {
    const size_t row = --ends[choices[i].expert];
    scratch.row_of_choice[i] = static_cast<uint32_t>(row);
    scratch.token_of_row[row] = static_cast<uint32_t>(i / spec_.chosen);
  }
}

void Mixture::run_experts(ConstFloats inputs, Batch& batch, Scratch& scratch) const {
  const auto rows_of = [&](size_t expert) {
    return scratch.first_rows[expert + 1] - scratch.first_rows[expert];
  };
  std::vector<size_t> active;
  for (size_t expert = 0; expert < experts_.size(); ++expert) {
    if (rows_of(expert) > 0) active.push_back(expert);
  }
  scratch.outputs.reshape(scratch.token_of_row.size(), inputs.columns);
  const auto run = [&](size_t expert) {
    const size_t first = scratch.first_rows[expert];
    const Floats rows = scratch.outputs.view().slice_rows(first, rows_of(expert));
    for (size_t row = 0; row < rows.rows; ++row)
      std::ranges::copy(inputs.row(scratch.token_of_row[first + row]), rows.row(row).begin());
    thread_local Matrix projected;
    experts_[expert].apply(rows, rows, batch, projected);
  };

  // A thread that takes whole experts never waits for the others. One with a large share of the work would
  // keep them waiting at the end, so all the threads divide that one's rows. A GPU serves one caller at a
  // time.
  const size_t threads = runtime_.pool.size();
  const auto is_shared = [&](size_t expert) {
    return runtime_.backend != nullptr || 2 * threads * rows_of(expert) > scratch.token_of_row.size();
  };
  for (const size_t expert : active) {
    if (is_shared(expert)) run(expert);
  }
  std::erase_if(active, is_shared);
  runtime_.pool.for_each(active.size(), [&](size_t i) { run(active[i]); });
}

void Mixture::combine(size_t token, const Scratch& scratch, std::span<float> update) const {
  const VectorKernels& kernels = vector_kernels(runtime_.isa);
  thread_local std::vector<float> sum;
  sum.assign(update.size(), 0);
  for (size_t i = token * spec_.chosen; i < (token + 1) * spec_.chosen; ++i)
    kernels.add_scaled(sum, scratch.outputs.row(scratch.row_of_choice[i]).data(),
                       scratch.routes.choices[i].weight);
  if (output_norm_) output_norm_->apply(sum);
  if (has_dense_path_) {
    if (dense_output_norm_) dense_output_norm_->apply(update);
    const bool is_gated = spec_.router.parts.size() > 1;
    kernels.add_scaled(sum, update.data(),
                       is_gated ? 1 / (1 + std::exp(-scratch.routes.scores.row(token).back())) : 1);
  }
  std::ranges::copy(sum, update.begin());
}

}  // namespace bitfold
