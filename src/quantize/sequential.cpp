#include "quantize/sequential.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/linear_algebra.h"
#include "backends/cpu/sublayers/norm.h"
#include "base/arithmetic.h"
#include "base/median.h"
#include "model/describe.h"
#include "model/head.h"
#include "model/single_layer.h"
#include "quantize/calibrate.h"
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
    if (done == 0) round_embedding();
    while (done < spec_.layers.size()) {
      for (const SublayerSpec& sublayer : spec_.layers[done]) {
        PatchedWeights rounded(weights_);
        round_after_norm(sublayer.norm, sublayer.input, rounded);
        finish_sublayer(sublayer, rounded);
        release_pages(weights_);
      }
      if (++done % ceil_div(spec_.layers.size(), kMostSaves) == 0) saved.save(done, shards_);
    }
    round_head();
  }

 private:
  using Solution = Regression::Solution;

  bool is_wanted(const std::string& module) const { return job_.modules.contains(module); }

  void embed_into(Streams TextShard::* streams, const Weights& weights) {
    for (size_t shard = 0; shard < shards_.size(); ++shard) {
      std::vector<Window> windows;
      for (size_t i = shard; ranks_.owns(shard) && i < job_.text.size(); i += shards_.size())
        windows.push_back(job_.text[i]);
      shards_[shard].*streams = embed(spec_, weights, windows);
    }
  }

  void round_embedding() {
    if (!is_wanted(embedding_)) return;
    const CodedMatrix table = weights_.table(embedding_, spec_.hidden);
    Matrix result(table.rows, table.columns());
    if (ranks_.leads()) {
      constexpr size_t kTokensPerColumn = 6;
      std::optional<InputStatistics> statistics;
      if (is_tied(weights_)) {
        calibrate(weights_, sample_of(job_.text, kTokensPerColumn * spec_.hidden), Calibration::Hessian,
                  {HeadSpec::kModule}, progress_,
                  [&](const std::string& /*module*/, const InputStatistics& head) {
                    statistics = tied_statistics(head);
                  });
      }
      round(embedding_, decode_all(table, runtime_.pool), statistics ? &*statistics : nullptr, result);
    }
    PatchedWeights rounded(weights_);
    publish(embedding_, std::move(result), 0, rounded);
    embed_into(&TextShard::ours, rounded);
  }

  void round_head() {
    if (!is_wanted(HeadSpec::kModule) || embedding_ == HeadSpec::kModule) return;
    const Solution solution = regress_after_norm(spec_.final_norm);
    if (!ranks_.leads()) return;
    const CodedMatrix table =
        weights_.table(weights_.has_module(HeadSpec::kModule) ? HeadSpec::kModule : embedding_, spec_.hidden);
    Matrix result(table.rows, table.columns());
    round(HeadSpec::kModule, corrected(table, solution.map), &solution.statistics, result);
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
  Solution regress_after_norm(const NormSpec& norm_spec) {
    const Norm norm(norm_spec, weights_, runtime_.isa);
    return regress(spec_.hidden, [&](size_t shard, Regression& sums) {
      for (size_t window = 0; window < shards_[shard].ours.size(); ++window) {
        Matrix x = copy_of(shards_[shard].ours[window].view());
        Matrix missing = copy_of(shards_[shard].original[window].view());
        runtime_.pool.for_each(x.rows(), [&](size_t token) {
          norm.apply(x.row(token));
          norm.apply(missing.row(token));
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

  void round_after_norm(const NormSpec& norm, const LinearSpec& linear, PatchedWeights& rounded) {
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

  /// Rounds the output projection, and takes both streams past the sublayer.
  void finish_sublayer(const SublayerSpec& sublayer, PatchedWeights& rounded) {
    const LinearSpec::Part& part = sublayer.output.parts.front();
    if (!is_wanted(part.module)) {
      for (TextShard& shard : shards_) {
        advance(spec_, {sublayer}, weights_, shard.original);
        advance(spec_, {sublayer}, rounded, shard.ours);
      }
      return;
    }
    std::array<Streams, TextShard::kCount> inputs;
    const auto [statistics, change] = regress_before_output(sublayer, rounded, inputs);
    Matrix result(change.rows(), change.columns());
    if (ranks_.leads()) {
      round(part.module,
            with_change(decode_all(weights_.projection(part, sublayer.output), runtime_.pool), change,
                        runtime_.pool),
            &statistics, result);
    }
    publish(part.module, std::move(result), 0, rounded);
    const LinearPtr output = rounded.linear(sublayer.output);
    for (size_t shard = 0; shard < shards_.size(); ++shard)
      add_outputs(sublayer, *output, inputs[shard], shards_[shard].ours);
  }

  /// Takes the original stream past the sublayer, and keeps our output projection's `inputs`.
  Solution regress_before_output(const SublayerSpec& sublayer, const Weights& rounded,
                                 std::span<Streams> inputs) {
    const LayerSpec alone = {sublayer};
    const auto tapped = [&](const Weights& weights, bool runs, const TappedLinear::Tap& tap) {
      return PatchedWeights(weights, [&sublayer, runs, tap](const LinearSpec& spec, LinearPtr linear) {
        return spec == sublayer.output ? std::make_unique<TappedLinear>(std::move(linear), tap, runs)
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
    const LinearPtr unrounded = weights_.linear(sublayer.output);

    return regress(sublayer.output.in_features, [&](size_t shard, Regression& sums) {
      auto& [original, ours] = shards_[shard];
      for (size_t window = 0; window < ours.size(); ++window) {
        theirs.apply(original[window]);
        Matrix scratch = copy_of(ours[window].view());
        up_to_output.apply(scratch);
        // What writes straight into the stream can make up for its drift too.
        if (!sublayer.output_norm) {
          missing = copy_of(original[window].view());
          add_rows(ours[window], -1, missing, runtime_.pool);
        }
        unrounded->apply(input, scratch);
        add_rows(scratch, -1, missing, runtime_.pool);
        sums.observe(relative(original[window], input), relative(original[window], missing));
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

  void add_outputs(const SublayerSpec& sublayer, const Linear& output, const Streams& inputs,
                   Streams& ours) const {
    const std::optional<Norm> norm = optional_norm(sublayer.output_norm, weights_, runtime_.isa);
    Matrix update;
    for (size_t window = 0; window < ours.size(); ++window) {
      update.reshape(inputs[window].rows(), spec_.hidden);
      output.apply(inputs[window], update);
      for (size_t token = 0; norm && token < update.rows(); ++token) norm->apply(update.row(token));
      add_rows(update, 1, ours[window], runtime_.pool);
    }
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
  return has_head(spec, weights) && (spec.head.is_tied || !weights.has_module(HeadSpec::kModule));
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
