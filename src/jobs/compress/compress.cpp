#include "jobs/compress/compress.h"

#include <algorithm>
#include <map>
#include <numeric>

#include <fmt/core.h>

#include "base/files/digest.h"
#include "base/files/sha256.h"
#include "base/json/json.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "bitfold/version.h"
#include "containers/safetensors/safetensors.h"
#include "containers/side_files/checksums.h"
#include "formats/registry.h"
#include "jobs/compress/module_store.h"
#include "jobs/compress/outcomes.h"
#include "jobs/compress/output.h"
#include "jobs/output/model_card.h"
#include "jobs/stored_weights.h"
#include "jobs/verify/verify_steps.h"
#include "quantize/calibrate.h"
#include "quantize/saved_statistics.h"

namespace bitfold {
namespace {

/// A digest of all that the modules' bytes depend on: of contents, and never of names or dates.
std::string key_of(const CompressRequest& request, const Checkpoint& source, const Plan& plan,
                   const std::vector<Window>& text, Isa isa) {
  const Recipe& recipe = request.recipe;
  Json job = {{"program", {version(), isa_name(isa)}},
              {"recipe", {request.method.spelling, recipe.seed, recipe.include, recipe.exclude}},
              {"dtype", recipe.dtype ? dtype_name(*recipe.dtype) : ""},
              {"like", recipe.like ? recipe.like->value() : Json()},
              {"config", source.config() ? source.config()->value() : Json()},
              {"text", text}};
  for (const fs::path& file : source.weight_files()) job["weights"].push_back(sha256_of_file(file));
  for (const CompressedModule& module : plan.description.modules) {
    job["modules"].push_back(lay_out_safetensors(module.tensors).header.substr(sizeof(uint64_t)));
  }
  Digest digest(Digest::Kind::Sha256);
  digest.add(std::as_bytes(std::span<const char>(dump_json(job, -1))));
  return digest.finish();
}

/// The stages of one request. Making it plans the output, from headers alone.
class Compression {
 public:
  Compression(const CompressRequest& request, Runtime& runtime, Reporter& reporter)
      : request_(request),
        runtime_(runtime),
        reporter_(reporter),
        source_(request.source),
        encoder_(make_encoder(source_, request.method, request.recipe)),
        plan_(encoder_->plan()),
        output_(Output::make(request, source_, *encoder_)),
        outcomes_(plan_.sources.size()) {
    if (!request.method.takes_quantized(source_)) require_complete(source_);
    if (plan_.calibration == Calibration::None) {
      if (request.calibration.file) {
        reporter.warn("these settings need no calibration, so --calibration has no effect");
      }
      return;
    }
    dense_model_.emplace(request.source, runtime);
    require_calibratable(*dense_model_, calibrated(all_modules()));
  }

  /// Makes the checks that need no weight's value.
  void rehearse() const {
    output_->require_usable(plan_.resumable ? store_for("unknown").missing_bytes() : 0);
    if (dense_model_) require_calibration_text(*dense_model_, request_.calibration);
  }

  /// Its modules wait in a store, where other processes and later runs find them.
  bool is_resumable() const { return plan_.resumable; }

  void begin_output() {
    output_->require_usable(0);
    require_intact_weights(source_, reporter_);
    output_->begin();
  }

  void gather_calibration_text() {
    if (!dense_model_ || request_.statistics != nullptr) return;
    text_ = calibration_text(*dense_model_, request_.calibration, request_.recipe.seed, reporter_);
    calibration_tokens_ = 0;
    for (const Window& window : text_) *calibration_tokens_ += window.size();
  }

  /// Encodes this process's share of what the store lacks.
  void fill_store(Communicator& ranks) {
    store_.emplace(store_for(key_of(request_, source_, plan_, text_, runtime_.isa)));
    if (ranks.rank() == 0) {
      output_->require_usable(store_->missing_bytes());
      store_->create();
    }
    ranks.barrier();
    if (!store_->exists()) {
      request_.destination.fail(
          fmt::format("process {} does not see the job that process 0 began there", ranks.rank()),
          "put SOURCE and OUT on a file system that all share, and give all the same options and --isa");
    }
    Modules missing = all_modules();
    std::erase_if(missing, [&](size_t module) { return store_->has(module); });
    if (ranks.rank() == 0 && missing.size() < plan_.sources.size()) {
      reporter_.inform(fmt::format("resuming: {} of {} modules are already done",
                                   plan_.sources.size() - missing.size(), plan_.sources.size()));
    }
    ranks.barrier();
    encode(share_of(missing, ranks), [&](size_t module, const InputStatistics* statistics) {
      return store_->save(module,
                          [&](const TensorWriter& writer) { return encode(module, writer, statistics); });
    });
    ranks.barrier();
  }

  /// Encodes the modules now, unless they are in the store, and copies the rest.
  void write_tensors() {
    const TensorWriter writer = output_->create_tensors();
    if (store_) {
      for (const size_t module : all_modules()) outcomes_[module] = store_->copy_to(module, writer);
    } else {
      encode(all_modules(), [&](size_t module, const InputStatistics* statistics) {
        return encode(module, writer, statistics);
      });
    }
    output_->write_rest(writer, runtime_.pool, reporter_);
  }

  void commit() {
    output_->commit(description(), reporter_);
    ModuleStore::remove_all(request_.destination.path());
  }

  CompressResult result(double seconds) const {
    return {output_->summarize(description()), source_.weight_file_bytes(), seconds,
            loading_for(plan_.loading, source_, request_.destination.name())};
  }

 private:
  using Modules = std::vector<size_t>;

  Description description() const {
    Description description = plan_.description;
    if (plan_.calibration != Calibration::None) {
      const CalibrationRequest& text = request_.calibration;
      description.notes.push_back(fmt::format(
          "Calibration: {} tokens {}.", format_count(calibration_tokens_.value_or(text.tokens)),
          text.file ? "of " + text.file->filename().string()
                    : fmt::format("sampled from the model itself, with seed {}", request_.recipe.seed)));
    }
    add_outcomes(outcomes_, description);
    return description;
  }

  Modules all_modules() const {
    Modules modules(plan_.sources.size());
    std::iota(modules.begin(), modules.end(), 0);
    return modules;
  }

  std::set<std::string> calibrated(const Modules& modules) const {
    std::set<std::string> names;
    for (const size_t module : modules) {
      if (plan_.calibrates(plan_.sources[module])) names.insert(plan_.sources[module].name);
    }
    return names;
  }

  ModuleStore store_for(const std::string& key) const {
    return {request_.destination.path(), key, plan_.description};
  }

  /// Each module goes to the process with the fewest weights so far.
  Modules share_of(const Modules& modules, const Communicator& ranks) const {
    std::vector<size_t> loads(ranks.size());
    Modules share;
    for (const size_t module : modules) {
      const auto lightest = std::ranges::min_element(loads);
      *lightest += plan_.sources[module].weight->elements();
      if (static_cast<size_t>(lightest - loads.begin()) == ranks.rank()) share.push_back(module);
    }
    return share;
  }

  ModuleOutcome encode(size_t module, const TensorWriter& writer, const InputStatistics* statistics) {
    ModuleOutcome outcome = encoder_->encode(module, {writer, runtime_, statistics});
    output_->require_same_source();
    return outcome;
  }

  void encode(const Modules& modules,
              FunctionRef<ModuleOutcome(size_t module, const InputStatistics*)> encode_one) {
    if (modules.empty()) return;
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

    for (const size_t module : modules) {
      if (!plan_.calibrates(plan_.sources[module])) finish_module(module, nullptr);
    }
    if (!dense_model_) return;
    const auto consume = [&](const std::string& name, const InputStatistics& statistics) {
      finish_module(std::ranges::find(plan_.sources, name, &Module::name) - plan_.sources.begin(),
                    &statistics);
    };
    if (request_.statistics != nullptr) {
      return request_.statistics->replay(plan_.calibration, calibrated(modules), consume);
    }
    calibrate(*dense_model_, text_, plan_.calibration, calibrated(modules), progress, consume);
  }

  const CompressRequest& request_;
  Runtime& runtime_;
  Reporter& reporter_;
  Checkpoint source_;
  std::unique_ptr<Encoder> encoder_;
  const Plan& plan_;
  std::unique_ptr<Output> output_;
  std::optional<StoredWeights> dense_model_;
  std::vector<Window> text_;
  std::optional<size_t> calibration_tokens_;
  /// A quick method has none.
  std::optional<ModuleStore> store_;
  std::vector<ModuleOutcome> outcomes_;
};

}  // namespace

std::unique_ptr<Encoder> make_encoder(const Checkpoint& source, const Method& method, const Recipe& recipe) {
  if (const std::unique_ptr<Reader> reader = method.takes_quantized(source) ? nullptr : open_reader(source)) {
    const bool is_dense =
        reader->description().bits_per_weight() >= 16 && !source.container().inner_files().empty();
    throw Error(source.path().string(),
                is_dense ? fmt::format("it is a GGUF, which {} does not take", method.format->info().name)
                         : fmt::format("it is already compressed with {}", reader->description().method),
                "compress the dense model, or make one with `bitfold export`");
  }
  return method.plan(source, recipe);
}

CompressResult compress(const CompressRequest& request, Runtime& runtime, Reporter& reporter,
                        Communicator& ranks) {
  if (runtime.backend)
    throw UsageError("--device cuda", "compression runs only on the CPU", "use --device cpu");
  const Stopwatch stopwatch;
  Compression job(request, runtime, reporter);
  if (request.dry_run) {
    job.rehearse();
    return job.result(stopwatch.seconds());
  }

  const bool leads = ranks.rank() == 0;
  if (leads) job.begin_output();
  if (leads || job.is_resumable()) job.gather_calibration_text();
  if (job.is_resumable()) job.fill_store(ranks);
  if (leads) {
    job.write_tensors();
    job.commit();
  }
  return job.result(stopwatch.seconds());
}

}  // namespace bitfold
