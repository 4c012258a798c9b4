#include "jobs/compress.h"

#include <algorithm>
#include <map>
#include <numeric>

#include <fmt/core.h>

#include "base/json.h"
#include "base/sha256.h"
#include "base/staging.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "bitfold/version.h"
#include "checkpoint/side_files.h"
#include "formats/registry.h"
#include "jobs/calibrate.h"
#include "jobs/module_store.h"
#include "jobs/outcomes.h"
#include "jobs/output_layout.h"
#include "jobs/saved_statistics.h"
#include "jobs/stored_weights.h"
#include "jobs/verify_steps.h"

namespace bitfold {
namespace {

std::unique_ptr<Encoder> make_encoder(const Checkpoint& source, const CompressRequest& request) {
  const std::unique_ptr<Reader> reader =
      request.format->takes_quantized(source) ? nullptr : open_reader(source);
  if (reader) {
    throw Error(source.path().string(),
                fmt::format("it is already compressed with {}", reader->description().method),
                "compress the dense model, or make one with `bitfold export`");
  }
  return request.format->plan(source, request.recipe);
}

/// Everything that the output's bytes depend on.
std::string identity_of(const CompressRequest& request, const Checkpoint& source, const Runtime& runtime) {
  const Recipe& recipe = request.recipe;
  Json identity = {
      {"program", {version(), isa_name(runtime.isa)}},
      {"recipe", {request.format->info().name, recipe.preset, recipe.seed, recipe.include, recipe.exclude}},
      {"dtype", recipe.dtype ? dtype_name(*recipe.dtype) : ""},
      {"like", recipe.like ? recipe.like->value() : Json()},
      {"config", source.config() ? source.config()->value() : Json()},
      {"calibration",
       {request.calibration.tokens,
        request.calibration.file ? sha256_of_file(*request.calibration.file) : ""}}};
  for (const std::string& name : recipe.options.names()) {
    identity["options"][name] = recipe.options.list(name);
  }
  for (const fs::path& file : source.weight_files()) {
    identity["weights"][fs::canonical(file).string()] = {
        fs::file_size(file), fs::last_write_time(file).time_since_epoch().count()};
  }
  return dump_json(identity);
}

class Compression {
 public:
  Compression(const CompressRequest& request, Runtime& runtime, Reporter& reporter)
      : request_(request),
        runtime_(runtime),
        reporter_(reporter),
        source_(request.source),
        encoder_(make_encoder(source_, request)),
        plan_(encoder_->plan()),
        layout_(source_, plan_, request.recipe.dtype, request.dry_run),
        outcomes_(plan_.sources.size()) {
    if (!request.format->takes_quantized(source_)) require_complete(source_, runtime);
    if (plan_.calibration == Calibration::None) {
      if (request.calibration.file) {
        reporter.warn("these settings need no calibration, so --calibration has no effect");
      }
      return;
    }
    if (request.dry_run) return;
    dense_model_.emplace(request.source, runtime);
    require_calibratable(*dense_model_, names_of(all_modules()));
  }

  void lead(Cohort& cohort) {
    const Destination& destination = request_.destination;
    destination.require_usable(source_);
    Staging staging(destination.path);
    const ModuleStore store(destination.path, plan_.description);
    if (plan_.resumable) store.adopt(identity_of(request_, source_, runtime_));
    destination.require_room(
        source_, total_file_bytes(layout_.shards) + (plan_.resumable ? store.missing_bytes() : 0));
    fill(store, cohort);

    fs::create_directory(staging.path());
    copy_side_files(source_, staging.path(), format_side_files());
    write_tensors(store, TensorWriter(staging.path(), layout_.shards, layout_.stem));
    layout_.amend_config(staging.path());
    encoder_->finish(staging.path());
    destination.require_vacant();
    staging.commit();
    store.remove();
  }

  void follow(Cohort& cohort) { fill(ModuleStore(request_.destination.path, plan_.description), cohort); }

  CompressResult result(double seconds) const {
    Description description = plan_.description;
    if (plan_.calibration != Calibration::None) {
      const CalibrationRequest& text = request_.calibration;
      description.notes.push_back(fmt::format(
          "Calibration: {} tokens {}.", format_count(calibration_tokens_.value_or(text.tokens)),
          text.file ? "of " + text.file->string()
                    : fmt::format("sampled from the model itself, with seed {}", request_.recipe.seed)));
    }
    add_outcomes(outcomes_, description);
    return {{description, layout_.dense_modules(), total_file_bytes(layout_.shards)},
            source_.weight_file_bytes(),
            seconds};
  }

 private:
  using Modules = std::vector<size_t>;

  Modules all_modules() const {
    Modules modules(plan_.sources.size());
    std::iota(modules.begin(), modules.end(), 0);
    return modules;
  }

  std::set<std::string> names_of(const Modules& modules) const {
    std::set<std::string> names;
    for (const size_t module : modules) names.insert(plan_.sources[module].name);
    return names;
  }

  /// Encodes this process's share of what the store lacks. A quick method skips the store.
  void fill(const ModuleStore& store, Cohort& cohort) {
    if (!plan_.resumable) return;
    cohort.meet();
    if (cohort.rank() > 0 && !store.belongs_to(identity_of(request_, source_, runtime_))) {
      throw Error(
          request_.destination.path.string(),
          fmt::format("process {} does not see the job that process 0 began there", cohort.rank()),
          "put SOURCE and OUT on a file system that all share, and give all the same options and --isa");
    }
    Modules missing = all_modules();
    std::erase_if(missing, [&](size_t module) { return store.has(module); });
    if (cohort.rank() == 0 && missing.size() < plan_.sources.size()) {
      reporter_.inform(fmt::format("resuming: {} of {} modules are already done",
                                   plan_.sources.size() - missing.size(), plan_.sources.size()));
    }
    cohort.meet();
    encode(share_of(missing, cohort), [&](size_t module, const InputStatistics* statistics) {
      return store.save(module, [&](const TensorWriter& writer) {
        return encoder_->encode(module, {writer, runtime_, statistics});
      });
    });
    cohort.meet();
  }

  /// Each module goes to the process with the fewest weights so far.
  Modules share_of(const Modules& modules, const Cohort& cohort) const {
    std::vector<size_t> loads(cohort.size());
    Modules share;
    for (const size_t module : modules) {
      const auto lightest = std::ranges::min_element(loads);
      *lightest += plan_.sources[module].weight->elements();
      if (static_cast<size_t>(lightest - loads.begin()) == cohort.rank()) share.push_back(module);
    }
    return share;
  }

  void write_tensors(const ModuleStore& store, const TensorWriter& writer) {
    if (plan_.resumable) {
      for (const size_t module : all_modules()) outcomes_[module] = store.copy_to(module, writer);
    } else {
      encode(all_modules(), [&](size_t module, const InputStatistics* statistics) {
        return encoder_->encode(module, {writer, runtime_, statistics});
      });
    }
    copy_tensors(layout_.kept, writer, runtime_.pool, reporter_);
  }

  void encode(const Modules& modules,
              FunctionRef<ModuleOutcome(size_t module, const InputStatistics*)> encode_one) {
    if (modules.empty()) return;
    std::vector<Window> text;
    if (dense_model_ && request_.statistics == nullptr) {
      text = calibration_text(*dense_model_, request_.calibration, request_.recipe.seed, reporter_);
      calibration_tokens_ = 0;
      for (const Window& window : text) *calibration_tokens_ += window.size();
    }

    uint64_t weights = 0;
    for (const size_t module : modules) weights += plan_.sources[module].weight->elements();
    Progress progress(reporter_, "compressing", weights);
    const auto finish_module = [&](size_t module, const InputStatistics* statistics) {
      outcomes_[module] = encode_one(module, statistics);
      if (const std::optional<double> loss = outcomes_[module].relative_loss) {
        const CompressedModule& described = plan_.description.modules[module];
        reporter_.inform(fmt::format("{}: loss {:.5f} at {:.2f} bits a weight", described.name, *loss,
                                     described.bits_per_weight().value_or(0)));
      }
      plan_.sources[module].weight->release();
      progress.advance(plan_.sources[module].weight->elements());
    };

    if (!dense_model_) {
      for (const size_t module : modules) finish_module(module, nullptr);
      return;
    }
    const auto consume = [&](const std::string& name, const InputStatistics& statistics) {
      finish_module(std::ranges::find(plan_.sources, name, &Module::name) - plan_.sources.begin(),
                    &statistics);
    };
    if (request_.statistics != nullptr) {
      return request_.statistics->replay(plan_.calibration, names_of(modules), consume);
    }
    calibrate(*dense_model_, text, plan_.calibration, names_of(modules), progress, consume);
  }

  const CompressRequest& request_;
  Runtime& runtime_;
  Reporter& reporter_;
  Checkpoint source_;
  std::unique_ptr<Encoder> encoder_;
  const Plan& plan_;
  OutputLayout layout_;
  std::optional<StoredWeights> dense_model_;
  std::optional<size_t> calibration_tokens_;
  std::vector<ModuleOutcome> outcomes_;
};

}  // namespace

CompressResult compress(const CompressRequest& request, Runtime& runtime, Reporter& reporter,
                        Cohort& cohort) {
  if (runtime.backend)
    throw UsageError("--device cuda", "compression runs only on the CPU", "use --device cpu");
  const Stopwatch stopwatch;
  Compression compression(request, runtime, reporter);
  if (!request.dry_run) cohort.rank() == 0 ? compression.lead(cohort) : compression.follow(cohort);
  return compression.result(stopwatch.seconds());
}

}  // namespace bitfold
