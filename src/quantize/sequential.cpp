#include "quantize/sequential.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/linear_algebra.h"
#include "backends/cpu/sublayers/path.h"
#include "base/arithmetic.h"
#include "base/median.h"
#include "model/describe.h"
#include "model/head.h"
#include "model/single_layer.h"
#include "quantize/calibrate.h"
#include "quantize/expert_samples.h"
#include "quantize/patched_weights.h"
#include "quantize/regression.h"
#include "quantize/saved_streams.h"
#include "quantize/streams.h"
#include "weights/decode.h"

namespace bitfold {
namespace {

/// A fit gives large weights to inputs that the text has left faint, and another text may not. So each
/// column's change is bounded, which also keeps the whole within the quarter that `verify` allows for.
Matrix with_change(Matrix weights, const Matrix& change, ThreadPool& pool) {
  constexpr double kLargestShare = 0.25;
  const auto column_squares = [&](const Matrix& matrix) {
    constexpr size_t kTaskColumns = 256;
    std::vector<double> squares(matrix.columns());
    pool.for_each_run(squares.size(), kTaskColumns, [&](size_t first, size_t count) {
      for (size_t row = 0; row < matrix.rows(); ++row) {
        for (size_t i = first; i < first + count; ++i)
          squares[i] += double{matrix.row(row)[i]} * matrix.row(row)[i];
      }
    });
    return squares;
  };
  const std::vector<double> sizes = column_squares(weights);
  const std::vector<double> changes = column_squares(change);
  const double usual = std::accumulate(sizes.begin(), sizes.end(), 0.0) / static_cast<double>(sizes.size());
  std::vector<float> shares(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i)
    shares[i] =
        static_cast<float>(std::min(1.0, kLargestShare * std::sqrt((sizes[i] + usual) / 2 / changes[i])));
  for_each_row(weights.rows(), pool, [&](size_t row) {
    for (size_t i = 0; i < shares.size(); ++i) weights.row(row)[i] += shares[i] * change.row(row)[i];
  });
  return weights;
}

class SequentialPass {
 public:
  SequentialPass(const Weights& weights, const Sequencing& job, Progress& progress, RoundModule round)
      : weights_(weights),
        runtime_(weights.runtime()),
        spec_(describe_model(weights.checkpoint())),
        job_(job),
        ranks_(job.ranks),
        progress_(progress),
        round_(round) {}

  void run() {
    constexpr size_t kMostSaves = 10;
    const SavedStreams saved(job_.folder, ranks_);
    embed_into(&TextShard::original, weights_);
    embed_into(&TextShard::ours, weights_);
    size_t done = saved.restore(spec_.layers.size(), shards_);
    if (done == 0) round_embeddings();
    while (done < spec_.layers.size()) {
      for (const SublayerSpec& sublayer : spec_.layers[done]) {
        PatchedWeights rounded(weights_);
        if (sublayer.mixture) {
          round_after_norm(sublayer.router_norm(), sublayer.mixture->router, rounded);
          round_experts(sublayer, rounded);
          pass(sublayer, rounded);
        } else {
          round_after_norm(sublayer.norm, sublayer.dense->input, rounded);
          finish_sublayer(sublayer, rounded);
        }
        release_pages(weights_);
      }
      if (++done % ceil_div(spec_.layers.size(), kMostSaves) == 0) saved.save(done, shards_);
    }
    round_head();
  }

 private:
  using Solution = Regression::Solution;

  bool is_wanted(const std::string& module) const { return job_.modules.contains(module); }

  bool is_wanted(const LinearSpec& linear) const {
    return std::ranges::any_of(linear.parts,
                               [&](const LinearSpec::Part& part) { return is_wanted(part.module); });
  }

  void embed_into(Streams TextShard::* streams, const Weights& weights) {
    for (size_t shard = 0; shard < shards_.size(); ++shard) {
      std::vector<Window> windows;
      for (size_t i = shard; ranks_.owns(shard) && i < job_.text.size(); i += shards_.size())
        windows.push_back(job_.text[i]);
      shards_[shard].*streams = embed(spec_, weights, windows);
    }
  }

  void round_embeddings() {
    PatchedWeights rounded(weights_);
    if (is_wanted(embedding_)) round_embedding(rounded);
    embed_into(&TextShard::ours, rounded);
    if (!spec_.layer_embeddings) return;
    round_after_norm(std::nullopt, spec_.layer_embeddings->projection, rounded);
    embed_into(&TextShard::ours, rounded);
  }

  void round_embedding(PatchedWeights& rounded) {
    const CodedMatrix table = weights_.table(embedding_, spec_.hidden);
    Matrix result(table.rows, table.columns());
    if (ranks_.leads()) {
      constexpr size_t kTokensPerColumn = 6;
      std::optional<InputStatistics> statistics;
      if (is_tied(weights_)) {
        calibrate(weights_, sample_of(job_.text, kTokensPerColumn * spec_.hidden), Calibration::Hessian,
                  {spec_.head.module}, progress_,
                  [&](const std::string& /*module*/, const InputStatistics& head) {
                    statistics = tied_statistics(head);
                  });
      }
      round(embedding_, decode_all(table, runtime_.pool), statistics ? &*statistics : nullptr, result);
    }
    publish(embedding_, std::move(result), 0, rounded);
  }

  void round_head() {
    if (!is_wanted(spec_.head.module) || embedding_ == spec_.head.module) return;
    const Solution solution = regress_after_norm(spec_.final_norm);
    if (!ranks_.leads()) return;
    const CodedMatrix table =
        weights_.table(weights_.has_module(spec_.head.module) ? spec_.head.module : embedding_, spec_.hidden);
    Matrix result(table.rows, table.columns());
    round(spec_.head.module, corrected(table, solution.map), &solution.statistics, result);
  }

  void round(const std::string& module, Matrix target, const InputStatistics* statistics, Floats result) {
    round_(module, as_tensor(std::move(target), module, weights_.checkpoint()), statistics, result);
  }

  /// Gives every process what one of them has rounded.
  void publish(const std::string& module, Matrix result, size_t root, PatchedWeights& rounded) {
    ranks_.broadcast(std::as_writable_bytes(result.values()), root);
    rounded.patch(module, as_tensor(std::move(result), module, weights_.checkpoint()));
  }

  /// `observe` adds up one shard.
  Solution regress(size_t inputs, FunctionRef<void(size_t shard, Regression& sums)> observe) {
    Regression total(inputs, spec_.hidden, runtime_);
    Matrix held_out;
    for (size_t first = 0; first < shards_.size(); first += ranks_.size()) {
      const size_t end = std::min(first + ranks_.size(), shards_.size());
      Regression own(inputs, spec_.hidden, runtime_);
      if (first + ranks_.rank() < end) observe(first + ranks_.rank(), own);
      for (size_t shard = first; shard < end; ++shard) {
        std::optional<Regression> received;
        Regression& sums = ranks_.owns(shard) ? own : received.emplace(inputs, spec_.hidden, runtime_);
        sums.broadcast(ranks_, ranks_.owner_of(shard));
        if (job_.holds_out && shard + 1 == shards_.size() && !sums.is_empty()) {
          held_out = std::move(sums).hessian();
        } else {
          total.add(sums);
        }
      }
    }
    Solution solution = std::move(total).solve();
    solution.statistics.held_out_hessian = std::move(held_out);
    return solution;
  }

  /// From our inputs to what they lack of the original's, which serves every matrix that reads them.
  Solution regress_after_norm(const std::optional<NormSpec>& norm_spec) {
    const std::optional<Norm> norm = optional_norm(norm_spec, weights_, runtime_.isa);
    return regress(spec_.hidden, [&](size_t shard, Regression& sums) {
      for (size_t window = 0; window < shards_[shard].ours.size(); ++window) {
        Matrix x = copy_of(hidden_of(spec_, shards_[shard].ours[window]));
        Matrix missing = copy_of(hidden_of(spec_, shards_[shard].original[window]));
        runtime_.pool.for_each(x.rows(), [&](size_t token) {
          if (norm) norm->apply(x.row(token));
          if (norm) norm->apply(missing.row(token));
          add_rows(x.view().slice_rows(token, 1), -1, missing.view().slice_rows(token, 1));
        });
        sums.observe(x, missing);
        progress_.advance(0);
      }
    });
  }

  Matrix corrected(const CodedMatrix& matrix, const Matrix& map) const {
    Matrix weights = decode_all(matrix, runtime_.pool);
    Matrix change(weights.rows(), weights.columns());
    add_product(weights, map, 1, change, runtime_);
    return with_change(std::move(weights), change, runtime_.pool);
  }

  void round_after_norm(const std::optional<NormSpec>& norm, const LinearSpec& linear,
                        PatchedWeights& rounded) {
    std::vector<LinearSpec::Part> parts = linear.parts;
    std::erase_if(parts, [&](const LinearSpec::Part& part) { return !is_wanted(part.module); });
    if (parts.empty()) return;
    const Solution solution = regress_after_norm(norm);
    std::vector<Matrix> results;
    for (size_t i = 0; i < parts.size(); ++i) {
      results.emplace_back(parts[i].out_features, linear.in_features);
      if (!ranks_.owns(i)) continue;
      round(parts[i].module, corrected(weights_.projection(parts[i], linear), solution.map),
            &solution.statistics, results[i]);
    }
    for (size_t i = 0; i < parts.size(); ++i)
      publish(parts[i].module, std::move(results[i]), ranks_.owner_of(i), rounded);
  }

  /// Takes both streams past the sublayer.
  void pass(const SublayerSpec& sublayer, const Weights& rounded) {
    const LayerSpec alone = {sublayer};
    for (const auto& [streams, weights] :
         {std::pair(&TextShard::original, &weights_), std::pair(&TextShard::ours, &rounded)}) {
      SingleLayer layer(spec_, alone, *weights);
      for (TextShard& shard : shards_) {
        for (Matrix& stream : shard.*streams) layer.apply(stream);
        progress_.advance(0);
      }
    }
  }

  /// The residual stream of all the text, for every process.
  Matrix gathered(Streams TextShard::* streams) {
    Matrix all(count_tokens(job_.text), spec_.hidden);
    std::span<float> rest = all.values();
    for (size_t shard = 0; shard < shards_.size(); ++shard) {
      size_t floats = 0;
      for (size_t i = shard; i < job_.text.size(); i += shards_.size())
        floats += job_.text[i].size() * spec_.hidden;
      std::ranges::copy(joined(spec_, shards_[shard].*streams).values(), rest.begin());
      ranks_.broadcast(std::as_writable_bytes(rest.first(floats)), ranks_.owner_of(shard));
      rest = rest.subspan(floats);
    }
    return all;
  }

  /// The processes divide the experts. A dense path beside them is an expert that every token takes.
  void round_experts(const SublayerSpec& sublayer, PatchedWeights& rounded) {
    const std::vector<const PathSpec*> paths = sublayer.paths();
    const auto is_any_wanted = [&](const PathSpec* path) {
      return is_wanted(path->input) || is_wanted(path->output);
    };
    if (std::ranges::none_of(paths, is_any_wanted)) return;
    const Matrix original = gathered(&TextShard::original);
    const Matrix ours = gathered(&TextShard::ours);
    const std::vector<ExpertSample> samples = sample_experts(sublayer, rounded, ours, runtime_);
    // What our inputs lack of the original's is fitted once, on all the text.
    const Matrix shared_map =
        sublayer.dense && sublayer.mixture->norms ? regress_after_norm(sublayer.norm).map : Matrix();
    const Matrix map = regress_after_norm(sublayer.expert_norm()).map;
    std::map<std::string, std::pair<size_t, Matrix>> results;
    for (size_t i = 0; i < paths.size(); ++i) {
      for (const LinearSpec* linear : {&paths[i]->input, &paths[i]->output}) {
        for (const LinearSpec::Part& part : linear->parts) {
          if (is_wanted(part.module))
            results[part.module] = {ranks_.owner_of(i), Matrix(part.out_features, linear->in_features)};
        }
      }
      if (!ranks_.owns(i) || !is_any_wanted(paths[i])) continue;
      const bool has_own_norm = i == 0 && shared_map.rows() > 0;
      const std::optional<Norm> norm =
          optional_norm(has_own_norm ? sublayer.norm : sublayer.expert_norm(), weights_, runtime_.isa);
      const auto inputs_in = [&](const Matrix& hidden) {
        Matrix x = samples[i].gather(hidden, runtime_.pool);
        normed(norm, x, x, runtime_.pool);
        return x;
      };
      round_expert(*paths[i], samples[i], inputs_in(original), inputs_in(ours),
                   has_own_norm ? shared_map : map,
                   [&](const std::string& module) -> Floats { return results.at(module).second; });
      release_pages(weights_);
    }
    for (auto& [module, result] : results) publish(module, std::move(result.second), result.first, rounded);
  }

  void round_expert(const PathSpec& path, const ExpertSample& sample, const Matrix& original,
                    const Matrix& ours, const Matrix& map,
                    FunctionRef<Floats(const std::string& module)> result_of) {
    const auto product = [&](const Weights& weights, const LinearSpec& spec, ConstFloats x) {
      const LinearPtr linear = weights.linear(spec);
      Matrix y(x.rows, linear->out_features());
      linear->apply(x, y);
      return y;
    };
    PatchedWeights rounded(weights_);
    if (is_wanted(path.input)) {
      Matrix weighted = copy_of(ours, runtime_.pool);
      sample.weigh(weighted, runtime_.pool);
      InputStatistics statistics = statistics_of(weighted, runtime_);
      statistics.is_borrowed = sample.is_seldom;
      for (const LinearSpec::Part& part : path.input.parts) {
        if (!is_wanted(part.module)) continue;
        round(part.module, corrected(weights_.projection(part, path.input), map), &statistics,
              result_of(part.module));
        rounded.patch(part.module,
                      as_tensor(copy_of(result_of(part.module)), part.module, weights_.checkpoint()));
      }
    }
    const LinearSpec::Part& part = path.output.parts.front();
    if (!is_wanted(part.module)) return;
    Matrix projected = product(weights_, path.input, original);
    Matrix missing = product(weights_, path.output, activated(path, projected, weights_, runtime_));
    projected = product(rounded, path.input, ours);
    const Floats inner = activated(path, projected, weights_, runtime_);
    add_rows(product(weights_, path.output, inner), -1, missing, runtime_.pool);
    sample.weigh(inner, runtime_.pool);
    sample.weigh(missing, runtime_.pool);
    Regression sums(inner.columns, spec_.hidden, runtime_);
    sums.observe(inner, missing);
    auto [statistics, change] = std::move(sums).solve();
    statistics.is_borrowed = sample.is_seldom;
    round(
        part.module,
        with_change(decode_all(weights_.projection(part, path.output), runtime_.pool), change, runtime_.pool),
        &statistics, result_of(part.module));
  }

  /// Rounds the output projection, and takes both streams past the sublayer.
  void finish_sublayer(const SublayerSpec& sublayer, PatchedWeights& rounded) {
    const LinearSpec::Part& part = sublayer.dense->output.parts.front();
    if (!is_wanted(part.module)) return pass(sublayer, rounded);
    std::array<Streams, TextShard::kCount> inputs;
    const auto [statistics, change] = regress_before_output(sublayer, rounded, inputs);
    Matrix result(change.rows(), change.columns());
    if (ranks_.leads()) {
      round(part.module,
            with_change(decode_all(weights_.projection(part, sublayer.dense->output), runtime_.pool), change,
                        runtime_.pool),
            &statistics, result);
    }
    publish(part.module, std::move(result), 0, rounded);
    const LinearPtr output = rounded.linear(sublayer.dense->output);
    const Residual residual(sublayer, weights_, runtime_);
    Matrix update;
    for (size_t shard = 0; shard < shards_.size(); ++shard) {
      for (size_t window = 0; window < inputs[shard].size(); ++window) {
        update.reshape(inputs[shard][window].rows(), spec_.hidden);
        output->apply(inputs[shard][window], update);
        residual.add(update, shards_[shard].ours[window]);
      }
    }
  }

  /// Takes the original stream past the sublayer, and keeps our output projection's `inputs`.
  Solution regress_before_output(const SublayerSpec& sublayer, const Weights& rounded,
                                 std::span<Streams> inputs) {
    const LayerSpec alone = {sublayer};
    const auto tapped = [&](const Weights& weights, bool runs, const TappedLinear::Tap& tap) {
      return PatchedWeights(weights, [&sublayer, runs, tap](const LinearSpec& spec, LinearPtr linear) {
        return spec == sublayer.dense->output ? std::make_unique<TappedLinear>(std::move(linear), tap, runs)
                                              : std::move(linear);
      });
    };
    Matrix missing;
    Matrix input;
    SingleLayer theirs(spec_, alone, tapped(weights_, true, [&](ConstFloats /*x*/, ConstFloats y) {
                         missing = copy_of(y);
                       }));
    SingleLayer up_to_output(spec_, alone, tapped(rounded, false, [&](ConstFloats x, ConstFloats /*y*/) {
                               input = copy_of(x, runtime_.pool);
                             }));
    const LinearPtr unrounded = weights_.linear(sublayer.dense->output);

    return regress(sublayer.dense->output.in_features, [&](size_t shard, Regression& sums) {
      auto& [original, ours] = shards_[shard];
      for (size_t window = 0; window < ours.size(); ++window) {
        Matrix scratch = copy_of(hidden_of(spec_, original[window]));
        add_rows(hidden_of(spec_, ours[window]), -1, scratch, runtime_.pool);
        theirs.apply(original[window]);
        // What writes straight into the stream can make up for its drift too.
        if (!sublayer.output_norm) add_rows(scratch, 1, missing, runtime_.pool);
        carry(up_to_output, ours[window]);
        unrounded->apply(input, scratch);
        add_rows(scratch, -1, missing, runtime_.pool);
        const ConstFloats hidden = hidden_of(spec_, original[window]);
        sums.observe(relative(hidden, input), relative(hidden, missing));
        inputs[shard].push_back(std::exchange(input, {}));
        progress_.advance(0);
      }
    });
  }

  /// Later norms divide a token's error by the length of its state.
  Matrix relative(ConstFloats states, ConstFloats values) const {
    Matrix result(values.rows, values.columns);
    runtime_.pool.for_each(states.rows, [&](size_t token) {
      const std::span<const float> state = states.row(token);
      const float squares = std::transform_reduce(state.begin(), state.end(), state.begin(), 1e-12F);
      const float factor = std::sqrt(static_cast<float>(state.size()) / squares);
      std::ranges::transform(values.row(token), result.row(token).begin(),
                             [=](float value) { return value * factor; });
    });
    return result;
  }

  /// Runs `layer` for what it shows and for what it leaves to be carried, and keeps the residual stream as it
  /// was.
  void carry(SingleLayer& layer, Floats states) const {
    const Matrix hidden = copy_of(hidden_of(spec_, states));
    layer.apply(states);
    for (size_t token = 0; token < states.rows; ++token)
      std::ranges::copy(hidden.row(token), states.row(token).begin());
  }

  const Weights& weights_;
  Runtime& runtime_;
  ModelSpec spec_;
  std::string embedding_ = Embedding::stored_module(spec_, weights_.checkpoint());
  const Sequencing& job_;
  Communicator& ranks_;
  Progress& progress_;
  RoundModule round_;
  /// Those of other processes are empty.
  TextShards shards_;
};

}  // namespace

void round_in_sequence(const Weights& weights, const Sequencing& job, Progress& progress, RoundModule round) {
  SequentialPass(weights, job, progress, round).run();
}

bool is_tied(const Weights& weights) {
  const ModelSpec spec = describe_model(weights.checkpoint());
  return has_head(spec, weights) && (spec.head.is_tied || !weights.has_module(spec.head.module));
}

InputStatistics tied_statistics(const InputStatistics& head) {
  // As an embedding, every direction costs the same. This is their share, against the head's typical column.
  constexpr float kShareOfLookUp = 0.2F;
  InputStatistics tied{head.tokens, head.mean_squares, copy_of(head.hessian.view())};
  const auto typical =
      static_cast<float>(median(std::vector<double>(tied.mean_squares.begin(), tied.mean_squares.end())));
  for (size_t i = 0; i < tied.hessian.rows(); ++i) tied.hessian.row(i)[i] += kShareOfLookUp * typical;
  return tied;
}

}  // namespace bitfold
