#include "jobs/compress/compress.h"

#include <algorithm>
#include <map>
#include <numeric>

#include <fmt/core.h>

#include "base/json/json.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "containers/safetensors/safetensors.h"
#include "containers/side_files/checksums.h"
#include "formats/module_names.h"
#include "formats/registry.h"
#include "jobs/compress/budget.h"
#include "jobs/compress/given_statistics.h"
#include "jobs/compress/held_out.h"
#include "jobs/compress/module_store.h"
#include "jobs/compress/outcomes.h"
#include "jobs/compress/output.h"
#include "jobs/compress/saved_work.h"
#include "jobs/compress/unreached.h"
#include "jobs/output/model_card.h"
#include "jobs/stored_weights.h"
#include "jobs/verify/verify_steps.h"
#include "model/describe.h"
#include "model/head.h"
#include "quantize/calibrate.h"
#include "quantize/rough_weights.h"
#include "quantize/saved_statistics.h"
#include "quantize/sequential.h"
#include "quantize/streams.h"

namespace bitfold {
namespace {

/// What the modules' bytes depend on, beside the source and the text.
Json encoding_of(const CompressRequest& request, const Plan& plan) {
  const Recipe& recipe = request.recipe;
  Json work = {{"recipe", {request.method.spelling, recipe.seed, recipe.include, recipe.exclude}},
               {"dtype", recipe.dtype ? dtype_name(*recipe.dtype) : ""},
               {"like", recipe.like ? recipe.like->value() : Json()}};
  work["folds"] = request.calibration.folds;
  for (size_t module = 0; module < plan.sources.size(); ++module) {
    work["modules"].push_back(
        {plan.description.modules[module].scheme,
         lay_out_safetensors(plan.written_tensors(module)).header.substr(sizeof(uint64_t))});
  }
  return work;
}

/// The stages of one request. Making it plans the output, from headers alone.
class Compression {
 public:
  Compression(const CompressRequest& request, Runtime& runtime, Reporter& reporter)
      : request_(request),
        runtime_(runtime),
        reporter_(reporter),
        source_(request.source),
        recipe_(request.recipe),
        saved_(source_, runtime, reporter) {
    lay_out(recipe_);
    if (request.statistics_file) given_.emplace(*request.statistics_file, source_);
    spared_ = modules_to_spare(source_, plan(), recipe_);
    recipe_.exclude.insert(recipe_.exclude.end(), spared_.begin(), spared_.end());
    if (!spared_.empty()) lay_out(recipe_);
    unmeasured_ = given_ ? modules_without(*given_, plan()) : leftover_modules(source_, plan());
    if (const std::optional<std::string> caveat = caveat_on_experts(source_, plan())) reporter.warn(*caveat);
    if (!request.method.takes_quantized(source_)) require_complete(source_);
    if (plan().budget) {
      allotment_.emplace(plan(), output_->size(), request.source.string());
      allot(given_ ? given_->sensitivities(plan()) : Sensitivities{});
    }
    if (plan().calibration == Calibration::None) {
      if (request.calibration.file || request.method.effort > Effort::None) {
        reporter.warn(fmt::format("these settings need no calibration, so {} has no effect",
                                  given_                     ? "--statistics"
                                  : request.calibration.file ? "--calibration"
                                                             : "--effort"));
      }
      return;
    }
    if (given_) return;
    dense_model_.emplace(request.source, runtime);
    require_calibratable(*dense_model_, calibrated(all_modules()));
  }

  /// Makes the checks that need no weight's value.
  void rehearse() const {
    output_->require_usable(is_resumable() ? store_for("unknown").missing_bytes() : 0);
    if (dense_model_) require_calibration_text(*dense_model_, request_.calibration);
  }

  /// Its modules wait in a store, where other processes and later runs find them.
  bool is_resumable() const { return plan().resumable || is_sequential(); }

  void check_before_work() const {
    output_->require_usable(0);
    require_intact_weights(source_, reporter_);
  }

  /// Processes that were asked for different things would wait for one another for ever.
  void require_agreement(Communicator& ranks) {
    if (ranks.size() == 1) return;
    const CalibrationRequest& asked = request_.calibration;
    Json work = encoding_of(request_, plan());
    work["text"] = {asked.file.has_value(), asked.tokens_at(effort()), asked.file_share};
    const std::string own = saved_.key_of(work);
    std::string leaders = own;
    ranks.share(leaders);
    if (own != leaders) fail_unshared(ranks);
  }

  void gather_calibration_text(Communicator& ranks) {
    if (!dense_model_ || request_.statistics != nullptr || text_) return;
    const CalibrationRequest& asked = request_.calibration;
    if (effort() != Effort::None) {
      text_ = varied_text(*dense_model_, asked, effort(), request_.recipe.seed,
                          [&](size_t tokens, uint64_t seed) {
                            return saved_.sampled_text(*dense_model_, tokens, seed, ranks);
                          });
      return;
    }
    text_ = {calibration_text(*dense_model_, asked, request_.recipe.seed, reporter_)};
    if (asked.file) text_->file_tokens = text_->tokens();
  }

  bool measures_widths() const { return allotment_ && is_sequential(); }

  /// Until this has run, a budget's widths are a guess.
  void measure_widths(Communicator& ranks) {
    gather_calibration_text(ranks);
    allot(
        saved_.sensitivities(RoughWeights(*dense_model_), text_->windows, allotment_->open_modules(), ranks));
  }

  void begin_output() { output_->begin(); }

  /// Encodes this process's share of what the store lacks.
  void fill_store(Communicator& ranks) {
    Json work = encoding_of(request_, plan());
    if (text_) work["text"] = text_->windows;
    if (given_) work["statistics"] = given_->digest();
    store_.emplace(store_for(saved_.key_of(work)));
    if (ranks.leads()) {
      output_->require_usable(store_->missing_bytes());
      store_->create();
    }
    ranks.barrier();
    if (!store_->exists()) fail_unshared(ranks);
    if (folds_weights())
      folds_ = choose_folds(RoughWeights(*dense_model_), text_->windows, calibrated(all_modules()),
                            plan().folding, reporter_);
    Modules missing = all_modules();
    std::erase_if(missing, [&](size_t module) { return store_->has(module); });
    if (ranks.leads() && missing.size() < plan().sources.size()) {
      reporter_.inform(fmt::format("resuming: {} of {} modules are already done",
                                   plan().sources.size() - missing.size(), plan().sources.size()));
    }
    ranks.barrier();
    encode(is_sequential() ? missing : share_of(missing, ranks), ranks, [&](size_t module, const Aim& aim) {
      return store_->save(module, [&](const TensorWriter& writer) { return encode(module, writer, aim); });
    });
    ranks.barrier();
  }

  /// Encodes the modules now, unless they are in the store, and copies the rest.
  void write_tensors() {
    const TensorWriter writer = output_->create_tensors();
    if (store_) {
      for (const size_t module : all_modules()) outcomes_[module] = store_->copy_to(module, writer);
    } else {
      encode(all_modules(), Communicator::alone(),
             [&](size_t module, const Aim& aim) { return encode(module, writer, aim); });
    }
    output_->write_rest(writer, folds_.gains, runtime_.pool, reporter_);
  }

  void commit() {
    const fs::path draft = output_->complete();
    if (text_ && !text_->held_out.empty())
      quality_ = score_held_out(draft, *dense_model_, text_->held_out, reporter_);
    output_->commit(description(), quality_, reporter_);
    ModuleStore::remove_all(request_.destination.path());
  }

  CompressResult result(double seconds) const {
    return {output_->summarize(description()), source_.weight_file_bytes(), seconds,
            loading_for(plan().loading, source_, request_.destination.name()), quality_};
  }

 private:
  using Modules = std::vector<size_t>;

  /// The part of an EncodeContext that calibration gives.
  struct Aim {
    const InputStatistics* statistics = nullptr;
    const Tensor* target = nullptr;
    Floats rounded{};
  };

  const Plan& plan() const { return encoder_->plan(); }
  Effort effort() const { return request_.method.effort_for(plan()); }
  bool is_sequential() const { return dense_model_ && effort() >= Effort::Normal; }
  bool folds_weights() const {
    return is_sequential() && plan().folding != Folding::None && request_.calibration.folds;
  }

  [[noreturn]] void fail_unshared(const Communicator& ranks) const {
    request_.destination.fail(
        fmt::format("process {} does not see the job that process 0 began there", ranks.rank()),
        "put SOURCE and OUT on a file system that all share, and give all the same options and --isa");
  }

  void lay_out(const Recipe& recipe) {
    output_.reset();
    encoder_ = make_encoder(source_, request_.method, recipe);
    output_ = Output::make(request_, source_, *encoder_);
    outcomes_.resize(plan().sources.size());
  }

  /// Headers and padding follow the widths, so the first choice may be a little too large.
  void allot(const Sensitivities& measured) {
    Recipe recipe = recipe_;
    do {
      recipe.widths = allotment_->choose(measured);
      lay_out(recipe);
    } while (!allotment_->accepts(output_->size()));
  }

  std::string calibration_note() const {
    if (given_)
      return "Calibration: the statistics in " + request_.statistics_file->filename().string() + ".";
    const CalibrationRequest& asked = request_.calibration;
    const size_t tokens = text_ ? text_->tokens() : asked.tokens_at(effort());
    const size_t given = text_         ? text_->file_tokens
                         : !asked.file ? 0
                         : effort() == Effort::None
                             ? tokens
                             : std::lround(static_cast<double>(tokens) * asked.file_share);
    std::vector<std::string> parts;
    if (given > 0)
      parts.push_back(fmt::format("{} tokens of {}", format_count(given), asked.file->filename().string()));
    if (!has_head(describe_model(source_), *dense_model_) && !asked.file)
      return "Calibration: a short text of bitfold's own. --calibration FILE with your own does better.";
    if (given < tokens)
      parts.push_back(fmt::format("{} tokens sampled from the model itself, with seed {}",
                                  format_count(tokens - given), request_.recipe.seed));
    return "Calibration: " + join(parts, ", and ") + ".";
  }

  Description description() const {
    Description description = plan().description;
    if (request_.dry_run && measures_widths())
      description.notes.emplace_back("The widths are provisional: the real run measures them.");
    const auto note_parts = [&](std::string_view text, const auto& modules, auto part_of) {
      std::set<std::string> parts;
      for (const std::string& module : modules) parts.insert(part_of(module));
      if (!parts.empty())
        description.notes.push_back(
            fmt::format("{}: {}.", text, abridged_list({parts.begin(), parts.end()})));
    };
    note_parts("These parts stay dense, since bitfold does not run them", spared_, part_of_model);
    if (given_)
      note_parts("These have no statistics, so they are rounded to nearest", unmeasured_,
                 without_layer_numbers);
    if (source_.config() && !describe_if_runnable(source_)) {
      description.notes.emplace_back(
          "bitfold does not run this model, so it has not measured the loss. In Python, "
          "bitfold.torch.compare does, and "
          "bitfold.torch.calibrate lessens it.");
    }
    constexpr double kNoticeableBits = 0.25;
    if (const std::optional<double> asked = plan().budget ? plan().budget->bits : std::nullopt;
        asked && *description.bits_per_weight() < *asked - kNoticeableBits) {
      description.notes.push_back(fmt::format("These shapes come no nearer to {} bits a weight than {:.2f}.",
                                              *asked, *description.bits_per_weight()));
    }
    if (plan().calibration != Calibration::None) description.notes.push_back(calibration_note());
    if (!folds_.gains.empty())
      description.notes.emplace_back(
          "Scales were folded between norms and matrices. To use the source's LoRA adapters with it, add "
          "--no-folding.");
    add_outcomes(outcomes_, description);
    if (quality_) {
      std::ranges::copy(notes_on(*quality_, description.bits_per_weight().value_or(0)),
                        std::back_inserter(description.notes));
    }
    return description;
  }

  Modules all_modules() const {
    Modules modules(plan().sources.size());
    std::iota(modules.begin(), modules.end(), 0);
    return modules;
  }

  std::set<std::string> calibrated(const Modules& modules) const {
    std::set<std::string> names;
    for (const size_t module : modules) {
      const Module& source = plan().sources[module];
      if (plan().calibrates(source) && !unmeasured_.contains(source.name)) names.insert(source.name);
    }
    return names;
  }

  ModuleStore store_for(const std::string& key) const { return {request_.destination.path(), key, plan()}; }

  /// Each module goes to the process with the fewest weights so far.
  Modules share_of(const Modules& modules, const Communicator& ranks) const {
    std::vector<size_t> loads(ranks.size());
    Modules share;
    for (const size_t module : modules) {
      const auto lightest = std::ranges::min_element(loads);
      *lightest += plan().sources[module].weight->elements();
      if (static_cast<size_t>(lightest - loads.begin()) == ranks.rank()) share.push_back(module);
    }
    return share;
  }

  ModuleOutcome encode(size_t module, const TensorWriter& writer, const Aim& aim) {
    ModuleOutcome outcome =
        encoder_->encode(module, {writer, runtime_, aim.statistics, aim.target, aim.rounded});
    if (aim.statistics != nullptr && aim.statistics->is_borrowed)
      outcome.notes.emplace_back(
          "The calibration text seldom reached these experts, so they borrowed the statistics of other "
          "tokens.");
    output_->require_same_source();
    return outcome;
  }

  /// A table is only rounded, and no text runs through it.
  uint64_t work_of(size_t module) const {
    const Module& source = plan().sources[module];
    return source.weight->elements() / (dense_model_ && source.kind == ModuleKind::Embedding ? 4 : 1);
  }

  /// In a sequential pass, every process is given all of the modules.
  void encode(const Modules& modules, Communicator& ranks,
              FunctionRef<ModuleOutcome(size_t module, const Aim& aim)> encode_one) {
    if (modules.empty()) return;
    uint64_t work = 0;
    for (const size_t module : modules) work += work_of(module);
    Progress progress(reporter_, "compressing", work);
    const auto finish_module = [&](size_t module, const Aim& aim) {
      outcomes_[module] = encode_one(module, aim);
      if (const std::optional<double> loss = outcomes_[module].relative_loss) {
        const CompressedModule& described = plan().description.modules[module];
        reporter_.inform(fmt::format("{}: loss {:.5f} at {:.2f} bits a weight", described.name, *loss,
                                     described.bits_per_weight().value_or(0)));
      }
      plan().sources[module].weight->release();
      if (std::ranges::binary_search(modules, module)) progress.advance(work_of(module));
    };

    for (const size_t module : ranks.leads() || !is_sequential() ? modules : Modules{}) {
      const Module& source = plan().sources[module];
      if (!plan().calibrates(source)) {
        finish_module(module, {});
      } else if (const bool is_unmeasured = unmeasured_.contains(source.name); is_unmeasured || given_) {
        const InputStatistics statistics = is_unmeasured ? even_statistics(source) : given_->of(source);
        finish_module(module, {&statistics});
      }
    }
    if (!dense_model_) return;
    const auto index_of = [&](const std::string& name) {
      return std::ranges::find(plan().sources, name, &Module::name) - plan().sources.begin();
    };
    if (is_sequential()) {
      return round_in_sequence(
          FoldedWeights(RoughWeights(*dense_model_), folds_),
          {text_->windows, calibrated(all_modules()), effort() == Effort::Best, ranks, store_->folder()},
          progress,
          [&](const std::string& name, const Tensor& target, const InputStatistics* statistics,
              Floats rounded) { finish_module(index_of(name), {statistics, &target, rounded}); });
    }
    const auto consume = [&](const std::string& name, const InputStatistics& statistics) {
      finish_module(index_of(name), {&statistics});
    };
    if (request_.statistics != nullptr) {
      return request_.statistics->replay(plan().calibration, calibrated(modules), consume);
    }
    const RoughWeights rough(*dense_model_);
    const Weights& exact = *dense_model_;  // as a method's own tool calibrates
    calibrate(effort() == Effort::None ? exact : rough, text_->windows, plan().calibration,
              calibrated(modules), progress, consume);
  }

  const CompressRequest& request_;
  Runtime& runtime_;
  Reporter& reporter_;
  Checkpoint source_;
  /// The request's, less the modules that are spared.
  Recipe recipe_;
  std::vector<std::string> spared_;
  /// Compressed, though no text or sample reaches them.
  std::set<std::string> unmeasured_;
  SavedWork saved_;
  std::unique_ptr<Encoder> encoder_;
  std::unique_ptr<Output> output_;
  std::optional<GivenStatistics> given_;
  std::optional<StoredWeights> dense_model_;
  std::optional<Allotment> allotment_;
  std::optional<CalibrationText> text_;
  Folds folds_;
  std::optional<Quality> quality_;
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
  const Stopwatch stopwatch;
  Compression job(request, runtime, reporter);
  if (request.dry_run) {
    job.rehearse();
    return job.result(stopwatch.seconds());
  }

  if (ranks.leads()) job.check_before_work();
  job.require_agreement(ranks);
  if (!ranks.leads() && !job.is_resumable()) return job.result(stopwatch.seconds());
  Communicator& workers = job.is_resumable() ? ranks : Communicator::alone();
  // The output is locked as soon as its layout is final.
  if (job.measures_widths()) job.measure_widths(workers);
  if (ranks.leads()) job.begin_output();
  job.gather_calibration_text(workers);
  if (job.is_resumable()) job.fill_store(ranks);
  if (ranks.leads()) {
    job.write_tensors();
    job.commit();
  }
  return job.result(stopwatch.seconds());
}

}  // namespace bitfold
