#include "jobs/compare/compare.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "base/files/public_name.h"
#include "base/os/file_watch.h"
#include "base/os/process.h"
#include "base/os/scratch_folder.h"
#include "containers/container.h"
#include "jobs/compare/compare_layers.h"
#include "jobs/compare/sample_answers.h"
#include "jobs/compare/text_overlap.h"
#include "jobs/compress/compress.h"
#include "jobs/stored_weights.h"
#include "quantize/saved_statistics.h"
#include "quantize/streams.h"

namespace bitfold {
namespace {

/// Says which row some work is for, and leaves out the running commentary.
class RowReporter final : public Reporter {
 public:
  RowReporter(Reporter& inner, const std::string& row) : inner_(inner), prefix_(row + ": ") {}

  void on_progress(const ProgressUpdate& update) override {
    const std::string activity = prefix_ + std::string(update.activity);
    ProgressUpdate named = update;
    named.activity = activity;
    inner_.on_progress(named);
  }
  void on_activity_end() noexcept override { inner_.on_activity_end(); }
  void warn(std::string_view message) override { inner_.warn(prefix_ + std::string(message)); }

 private:
  Reporter& inner_;
  std::string prefix_;
};

RuntimeOptions on_cpu(RuntimeOptions options) {
  options.device = Device::Cpu;
  return options;
}

/// A source that is already quantized has its own bits. A dense one has those of its linear modules.
double bits_of(const Summary& summary) {
  const auto linear = std::ranges::find_if(summary.dense, [](const DenseModule& module) {
    return module.kind == ModuleKind::Linear || module.kind == ModuleKind::Conv1D;
  });
  const size_t dense_bits = linear == summary.dense.end() ? 0 : dtype_bits(linear->dtype);
  return summary.compressed.bits_per_weight().value_or(dense_bits);
}

class Contest {
 public:
  Contest(const CompareRequest& request, const RuntimeOptions& machine, Reporter& reporter)
      : request_(request),
        reporter_(reporter),
        host_(on_cpu(machine)),
        runner_(machine.device == Device::Cpu ? host_ : device_.emplace(machine)),
        source_(request.source, host_),
        reference_(StoredWeights(request.source, runner_)),
        windows_(request.text.windows(reference_, source_.checkpoint().folder())),
        result_{.context = request.text.context_for(reference_),
                .benchmark = usual_benchmark(reference_, source_.checkpoint().folder()),
                .device = machine.device,
                .isa = host_.isa,
                .threads = host_.pool.size(),
                .processor = processor_name()} {}

  CompareResult run() {
    std::vector<CompareRow> rows(request_.candidates.size());
    std::vector<SharedCalibration*> needs(rows.size());
    for (size_t i = 0; i < rows.size(); ++i) {
      rows[i].name = request_.candidates[i].name;
      attempt(rows[i], [&] { needs[i] = plan(request_.candidates[i]); });
    }
    for (auto& [seed, calibration] : calibrations_) gather_text(calibration, seed);
    result_.rows = {measure_source()};

    for (size_t i = 0; i < rows.size(); ++i) {
      attempt(rows[i], [&] {
        if (needs[i] != nullptr) calibrate_once(*needs[i]);
        const Candidate& candidate = request_.candidates[i];
        rows[i].measures = candidate.existing
                               ? measure(candidate.name, *candidate.existing, inspect(*candidate.existing))
                               : compress_and_measure(candidate, needs[i]);
      });
      fs::remove_all(scratch_ / kRowFolder);
      result_.rows.push_back(rows[i]);
    }
    mark_unbeaten(result_.rows);
    source_watch_.require_in_place();
    return result_;
  }

 private:
  static constexpr const char* kRowFolder = "row";

  /// For the rows that `compress` would calibrate on the same text.
  struct SharedCalibration {
    Calibration kind = Calibration::None;
    std::set<std::string> modules;
    std::vector<Window> text;
    std::optional<SavedStatistics> statistics;
    fs::path file;
    double seconds = 0;
  };

  /// A failure ends the row, and not the run. An interrupt is no std::exception, so it passes.
  void attempt(CompareRow& row, FunctionRef<void()> work) {
    if (!row.failure.empty()) return;
    try {
      return work();
    } catch (const FileChanged&) {
      throw;
    } catch (const std::bad_alloc&) {
      row.failure = "out of memory";
    } catch (const std::exception& error) {
      std::vector<fs::path> paths = {scratch_ / "", request_.source, source_.checkpoint().folder()};
      if (request_.calibration.file) paths.push_back(*request_.calibration.file);
      for (const Candidate& candidate : request_.candidates) {
        if (candidate.existing) paths.push_back(*candidate.existing);
      }
      row.failure = without_paths(error.what(), paths);  // it goes on the page
    }
    reporter_.warn(fmt::format("{} failed: {}", row.name, row.failure));
  }

  /// Null for a row that needs no calibration, or makes its own.
  SharedCalibration* plan(const Candidate& candidate) {
    if (candidate.existing) {
      require_same_tokenizer(model_folder(*candidate.existing), source_.checkpoint().folder(),
                             windows_.front());
      return nullptr;
    }
    const std::unique_ptr<Encoder> encoder =
        make_encoder(source_.checkpoint(), candidate.method, candidate.recipe);
    const Plan& plan = encoder->plan();
    if (plan.calibration == Calibration::None) return nullptr;
    if (candidate.method.effort_for(plan) != Effort::None) {
      if (request_.calibration.file) calibrations_.try_emplace(0);  // so that the file is checked
      return nullptr;
    }
    SharedCalibration& shared = calibrations_[request_.calibration.file ? 0 : candidate.recipe.seed];
    shared.kind = std::max(shared.kind, plan.calibration);
    for (const Module& module : plan.sources) {
      if (plan.calibrates(module)) shared.modules.insert(module.name);
    }
    return &shared;
  }

  void gather_text(SharedCalibration& shared, uint64_t seed) {
    const Stopwatch stopwatch;
    shared.text = calibration_text(source_, request_.calibration, seed, reporter_);
    shared.file = scratch_ / fmt::format("statistics {}", seed);
    shared.seconds = stopwatch.seconds();
    result_.calibration_tokens = count_tokens(shared.text);

    const std::optional<fs::path>& file = request_.calibration.file;
    if (file && repeats_scored_text(shared.text, windows_,
                                    Tokenizer(source_.checkpoint().folder()).prefix().size())) {
      throw Error(file->string(), "it repeats the text that is scored, and calibrating on that would flatter",
                  "calibrate on another text, or cut this one in two");
    }
  }

  void calibrate_once(SharedCalibration& shared) {
    if (shared.statistics) return;
    const Stopwatch stopwatch;
    shared.statistics.emplace(source_, shared.text, shared.kind, shared.modules, shared.file, reporter_);
    shared.seconds += stopwatch.seconds();
    result_.calibration_seconds = shared.seconds;
  }

  CompareRow measure_source() {
    const Summary summary = inspect(request_.source);
    RowReporter reporter(reporter_, summary.compressed.method);
    const Evaluation& own =
        outputs_.emplace(reference_, windows_, scratch_ / "hidden states", reporter).own();
    result_.scored_tokens = own.tokens;
    layers_.emplace(source_, windows_.front());
    return {summary.compressed.method,
            Measures{.size_bytes = *summary.size_bytes,
                     .bits_per_weight = bits_of(summary),
                     .perplexity = own.perplexity.value_or(0),
                     .speeds = benchmark(reference_, result_.benchmark, reporter),
                     .states = own.states,
                     .answers = sample_answers(reference_, source_.checkpoint().folder())}};
  }

  Measures compress_and_measure(const Candidate& candidate, const SharedCalibration* calibration) {
    const bool calibrated = calibration != nullptr;
    RowReporter reporter(reporter_, candidate.name);
    const fs::path folder = scratch_ / kRowFolder / "checkpoint";
    CompressRequest request{
        request_.source, {folder}, candidate.method, candidate.recipe, request_.calibration};
    if (calibrated) {
      request.calibration = {request_.calibration.file, result_.calibration_tokens};
      request.statistics = &*calibration->statistics;
    }
    const CompressResult written = compress(request, host_, reporter);
    Measures measures = measure(candidate.name, folder, written.summary);
    measures.compress_seconds = written.seconds + (calibrated ? calibration->seconds : 0);
    measures.calibrated = calibrated || written.quality;
    return measures;
  }

  Measures measure(const std::string& name, const fs::path& path, const Summary& summary) {
    RowReporter reporter(reporter_, name);
    Measures measures{.size_bytes = *summary.size_bytes,
                      .bits_per_weight = bits_of(summary),
                      .layer_errors = layers_->errors(StoredWeights(path, host_), reporter),
                      .notes = summary.compressed.notes};
    Decoder model(StoredWeights(path, runner_));
    if (reference_.has_head()) model.head();  // or the rows could not be ranked together
    const Evaluation scores = outputs_->score(model, reporter);
    measures.states = scores.states;
    if (scores.comparison) {
      measures.perplexity = *scores.perplexity;
      measures.kl = scores.comparison->kl;
      measures.top1_agreement = scores.comparison->top1_agreement;
    }
    measures.speeds = benchmark(model, result_.benchmark, reporter);
    measures.answers = sample_answers(model, source_.checkpoint().folder());
    reporter_.inform(scores.states ? fmt::format("{}: cosine {:.5f}", name, scores.states->cosine)
                                   : fmt::format("{}: perplexity {:.2f}, KL {:.4f}", name,
                                                 measures.perplexity, measures.kl));
    return measures;
  }

  const CompareRequest& request_;
  Reporter& reporter_;
  ScratchFolder scratch_;
  Runtime host_;
  std::optional<Runtime> device_;
  Runtime& runner_;
  StoredWeights source_;
  /// Each row opens the source again.
  FileWatch source_watch_{source_.checkpoint().weight_files()};
  Decoder reference_;
  std::vector<Window> windows_;
  CompareResult result_;
  std::optional<ReferenceOutputs> outputs_;
  std::optional<LayerProbe> layers_;
  /// By the seed of their text.
  std::map<uint64_t, SharedCalibration> calibrations_;
};

}  // namespace

CompareResult compare(const CompareRequest& request, const RuntimeOptions& machine, Reporter& reporter) {
  return Contest(request, machine, reporter).run();
}

std::optional<size_t> recommend(const std::vector<CompareRow>& rows) {
  const auto rank = [&](size_t row) {
    const Measures& measures = *rows[row].measures;
    return std::tuple(std::max(measures.loss(), kSlightLoss), measures.size_bytes, measures.loss());
  };
  std::optional<size_t> best;
  for (size_t row = 1; row < rows.size(); ++row) {
    if (rows[row].measures && (!best || rank(row) < rank(*best))) best = row;
  }
  return best;
}

void mark_unbeaten(std::vector<CompareRow>& rows) {
  const auto beats_on_size = [](const Measures& rival, const Measures& own) {
    return rival.loss() < own.loss() ? rival.size_bytes <= own.size_bytes : rival.size_bytes < own.size_bytes;
  };
  const auto beats_on_speed = [](const Measures& rival, const Measures& own) {
    const double ratio = rival.speeds.decisive() / own.speeds.decisive();
    return rival.loss() < own.loss() ? ratio >= 1 - kSpeedTolerance : ratio > 1 + kSpeedTolerance;
  };
  for (CompareRow& row : rows) {
    if (!row.measures) continue;
    const auto none_beats = [&](const auto& beats) {
      return std::ranges::none_of(rows, [&](const CompareRow& rival) {
        return rival.measures && rival.measures->loss() <= row.measures->loss() &&
               beats(*rival.measures, *row.measures);
      });
    };
    row.measures->unbeaten_on_size = none_beats(beats_on_size);
    row.measures->unbeaten_on_speed = none_beats(beats_on_speed);
  }
}

}  // namespace bitfold
