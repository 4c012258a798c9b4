#include "jobs/compare.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/scratch_folder.h"
#include "jobs/compare_layers.h"
#include "jobs/compress.h"
#include "jobs/saved_statistics.h"
#include "jobs/stored_weights.h"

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
  const auto linear = std::ranges::find(summary.dense, ModuleKind::Linear, &DenseModule::kind);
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
                .threads = host_.pool.size()} {
    reference_.head();  // a bare decoder cannot be scored, which should not come out after a calibration
  }

  CompareResult run() {
    std::vector<CompareRow> rows(request_.candidates.size());
    std::vector<Calibration> needs(rows.size(), Calibration::None);
    std::set<std::string> calibrated_modules;
    for (size_t i = 0; i < rows.size(); ++i) {
      rows[i].name = request_.candidates[i].name;
      attempt(rows[i], [&] { needs[i] = plan(request_.candidates[i], calibrated_modules); });
    }
    const std::vector<Window> text = calibrated_modules.empty() ? std::vector<Window>{} : unscored_text();
    result_.rows = {measure_source()};

    for (size_t i = 0; i < rows.size(); ++i) {
      const bool calibrated = needs[i] != Calibration::None;
      attempt(rows[i], [&] {
        if (calibrated && !statistics_) calibrate_once(text, std::ranges::max(needs), calibrated_modules);
        rows[i].measures = measure(request_.candidates[i], calibrated);
      });
      fs::remove_all(scratch_ / kRowFolder);
      result_.rows.push_back(rows[i]);
    }
    mark_unbeaten(result_.rows);
    return result_;
  }

 private:
  static constexpr const char* kRowFolder = "row";

  /// A failure ends the row, and not the run. An interrupt is no std::exception, so it passes.
  void attempt(CompareRow& row, FunctionRef<void()> work) {
    if (!row.failure.empty()) return;
    try {
      return work();
    } catch (const std::bad_alloc&) {
      row.failure = "out of memory";
    } catch (const std::exception& error) {
      row.failure = error.what();
    }
    reporter_.warn(fmt::format("{} failed: {}", row.name, row.failure));
  }

  /// Adds the modules that need statistics to `modules`.
  Calibration plan(const Candidate& candidate, std::set<std::string>& modules) const {
    const std::unique_ptr<Encoder> encoder = candidate.format->plan(source_.checkpoint(), candidate.recipe);
    const Plan& plan = encoder->plan();
    if (plan.calibration == Calibration::None) return plan.calibration;
    for (const Module& module : plan.sources) modules.insert(module.name);
    return plan.calibration;
  }

  std::vector<Window> unscored_text() {
    const Stopwatch stopwatch;
    std::vector<Window> text = calibration_text(source_, request_.calibration, request_.seed, reporter_);
    for (const Window& window : text) result_.calibration_tokens += window.size();
    result_.calibration_seconds = stopwatch.seconds();
    return text;
  }

  void calibrate_once(std::span<const Window> text, Calibration kind, const std::set<std::string>& modules) {
    const Stopwatch stopwatch;
    statistics_.emplace(source_, text, kind, modules, scratch_ / "statistics", reporter_);
    result_.calibration_seconds += stopwatch.seconds();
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
                     .perplexity = own.perplexity,
                     .speeds = benchmark(reference_, result_.benchmark, reporter)}};
  }

  Measures measure(const Candidate& candidate, bool calibrated) {
    RowReporter reporter(reporter_, candidate.name);
    const fs::path folder = scratch_ / kRowFolder / "checkpoint";
    CompressRequest request{request_.source, {folder}, candidate.format, candidate.recipe};
    if (calibrated) {
      request.calibration = {request_.calibration.file, result_.calibration_tokens};
      request.statistics = &*statistics_;
    }
    const CompressResult written = compress(request, host_, reporter);
    Measures measures{.size_bytes = *written.summary.size_bytes,
                      .bits_per_weight = bits_of(written.summary),
                      .compress_seconds = written.seconds + (calibrated ? result_.calibration_seconds : 0),
                      .calibrated = calibrated,
                      .layer_errors = layers_->errors(StoredWeights(folder, host_), reporter),
                      .notes = written.summary.compressed.notes};

    Decoder model(StoredWeights(folder, runner_));
    const Evaluation scores = outputs_->score(model, reporter);
    measures.perplexity = scores.perplexity;
    measures.kl = scores.comparison->kl;
    measures.top1_agreement = scores.comparison->top1_agreement;
    measures.speeds = benchmark(model, result_.benchmark, reporter);
    reporter_.inform(
        fmt::format("{}: perplexity {:.2f}, KL {:.4f}", candidate.name, measures.perplexity, measures.kl));
    return measures;
  }

  const CompareRequest& request_;
  Reporter& reporter_;
  ScratchFolder scratch_;
  Runtime host_;
  std::optional<Runtime> device_;
  Runtime& runner_;
  StoredWeights source_;
  Decoder reference_;
  std::vector<Window> windows_;
  CompareResult result_;
  std::optional<ReferenceOutputs> outputs_;
  std::optional<LayerProbe> layers_;
  std::optional<SavedStatistics> statistics_;
};

}  // namespace

CompareResult compare(const CompareRequest& request, const RuntimeOptions& machine, Reporter& reporter) {
  return Contest(request, machine, reporter).run();
}

void mark_unbeaten(std::vector<CompareRow>& rows) {
  const auto beats_on_size = [](const Measures& rival, const Measures& own) {
    return rival.kl < own.kl ? rival.size_bytes <= own.size_bytes : rival.size_bytes < own.size_bytes;
  };
  const auto beats_on_speed = [](const Measures& rival, const Measures& own) {
    const double ratio = rival.speeds.decode_tokens_per_s / own.speeds.decode_tokens_per_s;
    return rival.kl < own.kl ? ratio >= 1 - kSpeedTolerance : ratio > 1 + kSpeedTolerance;
  };
  for (CompareRow& row : rows) {
    if (!row.measures) continue;
    const auto none_beats = [&](const auto& beats) {
      return std::ranges::none_of(rows, [&](const CompareRow& rival) {
        return rival.measures && rival.measures->kl <= row.measures->kl &&
               beats(*rival.measures, *row.measures);
      });
    };
    row.measures->unbeaten_on_size = none_beats(beats_on_size);
    row.measures->unbeaten_on_speed = none_beats(beats_on_speed);
  }
}

}  // namespace bitfold
