#include "jobs/compress/output.h"

#include <fmt/core.h>

#include "base/strings.h"
#include "containers/gguf/gguf_file.h"
#include "jobs/compress/output_layout.h"
#include "jobs/output/model_card.h"
#include "jobs/output/output_file.h"
#include "jobs/output/output_folder.h"

namespace bitfold {
namespace {

OutputFolder::Inputs inputs_of(const CompressRequest& request) {
  OutputFolder::Inputs inputs{.calibration = request.statistics_file ? request.statistics_file
                                                                     : request.calibration.file};
  if (request.recipe.like) inputs.manifest = request.recipe.like->origin();
  return inputs;
}

std::string recipe_of(const CompressRequest& request, const Plan& plan) {
  std::vector<std::string> words = {request.method.keeps_codes ? "bitfold export" : "bitfold compress"};
  const auto add = [&](const std::string& option, const std::string& value) {
    words.push_back(option);
    if (!value.empty()) words.push_back(shell_word(value));
  };
  const std::vector<std::string>& spelling = request.method.spelling;
  if (!request.method.keeps_codes)
    add("--method", spelling[1].empty() ? spelling[0] : spelling[0] + ':' + spelling[1]);
  for (size_t i = 2; i < spelling.size(); i += 2) add(spelling[i], spelling[i + 1]);

  const Recipe& recipe = request.recipe;
  if (recipe.like) add("--like", "MANIFEST");
  for (const std::string& pattern : recipe.include) add("--include", pattern);
  for (const std::string& pattern : recipe.exclude) add("--exclude", pattern);
  if (recipe.dtype) add("--dtype", ascii_lower(dtype_name(*recipe.dtype)));
  if (recipe.seed != 0) add("--seed", std::to_string(recipe.seed));
  if (plan.calibration == Calibration::None) return join(words, " ");
  if (request.statistics_file) return join(words, " ") + " --statistics FILE";
  if (request.calibration.file) add("--calibration", "FILE");
  if (const double share = request.calibration.file_share; share != CalibrationRequest{}.file_share)
    add("--calibration-share", fmt::format("{}", share));
  if (!request.calibration.folds) add("--no-folding", "");
  add("--calibration-tokens", std::to_string(request.calibration.tokens_at(request.method.effort_for(plan))));
  return join(words, " ");
}

class FolderOutput final : public Output {
 public:
  FolderOutput(const CompressRequest& request, const Checkpoint& source, Encoder& encoder)
      : request_(request),
        source_(source),
        encoder_(encoder),
        folder_(request.destination, source, inputs_of(request)),
        layout_(source, encoder.plan(), request.recipe.dtype, request.dry_run) {}

  void require_usable(uint64_t bytes) const override {
    folder_.require_usable(total_file_bytes(layout_.shards) + bytes);
  }
  void require_same_source() const override { folder_.require_same_source(); }
  void begin() override { draft_ = folder_.begin(); }
  TensorWriter create_tensors() const override { return {draft_, layout_.shards, layout_.stem}; }
  void write_rest(const TensorWriter& writer, const Folds::Factors& gains, ThreadPool& pool,
                  Reporter& reporter) const override {
    copy_tensors(layout_.kept, writer, pool, reporter);
    for (const auto& [norm, values] : gains)
      writer.write_floats(encoder_.plan().output_name(norm + ".weight"), 0, values);
  }

  fs::path complete() override {
    layout_.amend_config(draft_);
    encoder_.finish(draft_);
    return draft_;
  }

  void commit(const Description& description, const std::optional<Quality>& quality,
              Reporter& reporter) override {
    Credits credits = credits_for(source_, folder_.side_files(), recipe_of(request_, encoder_.plan()));
    credits.quality = quality;
    write_model_card(draft_, credits, description,
                     loading_for(encoder_.plan().loading, source_, kPlaceOfModel));
    encoder_.seal(draft_);
    folder_.commit(reporter);
  }

  uint64_t size() const override { return total_file_bytes(layout_.shards); }

  Summary summarize(Description description) const override {
    if (const auto note = folder_.side_files().note()) description.notes.push_back(*note);
    return {description, layout_.dense_modules(), total_file_bytes(layout_.shards)};
  }

 private:
  const CompressRequest& request_;
  const Checkpoint& source_;
  Encoder& encoder_;
  OutputFolder folder_;
  OutputLayout layout_;
  fs::path draft_;
};

class FileOutput final : public Output {
 public:
  FileOutput(const CompressRequest& request, const Checkpoint& source, const Plan& plan)
      : destination_(request.destination),
        source_(source),
        contents_(*plan.file),
        side_files_(source, {}, request.calibration.file),
        watch_(side_files_.with_weights(source)),
        file_(request.destination, source, inputs_of(request).paths(),
              [](const fs::path& /*file*/) { return false; }),
        credits_(credits_for(source, side_files_, recipe_of(request, plan))) {
    // Its numbers are filled in at the end.
    if (plan.effort != Effort::None && plan.calibration != Calibration::None && !request.statistics_file)
      credits_.quality.emplace();
    layout_ = contents_.lay_out(credits_);
  }

  void require_usable(uint64_t bytes) const override {
    require_replaceable();
    destination_.require_room(layout_.file_size + bytes);
  }
  void require_same_source() const override { watch_.require_in_place(); }
  void begin() override { file_.begin(); }
  TensorWriter create_tensors() const override { return {file_.draft(), contents_.tensors, layout_}; }
  void write_rest(const TensorWriter& writer, const Folds::Factors& gains, ThreadPool& /*pool*/,
                  Reporter& /*reporter*/) const override {
    contents_.write_rest(writer, gains);
  }

  fs::path complete() override { return file_.draft(); }
  uint64_t size() const override { return layout_.file_size; }

  void commit(const Description& /*description*/, const std::optional<Quality>& quality,
              Reporter& /*reporter*/) override {
    if (quality) {
      credits_.quality = quality;
      File(file_.draft(), File::Mode::Write)
          .write_at(0, std::as_bytes(std::span<const char>(contents_.lay_out(credits_).header)));
    }
    require_same_source();
    require_replaceable();  // again, since the work may have taken hours
    file_.commit();
  }

  Summary summarize(Description description) const override {
    std::vector<DenseModule> dense = dense_modules(source_, description);
    std::erase_if(dense, [](const DenseModule& module) { return module.kind == ModuleKind::Other; });
    for (DenseModule& module : dense) {
      module.tied = module.kind == ModuleKind::Head;
      module.dtype = module.tied ? DType::U8 : DType::F32;
    }
    return {std::move(description), dense, layout_.file_size};
  }

 private:
  void require_replaceable() const {
    destination_.require_vacant();
    const fs::path& path = destination_.path();
    if (!destination_.exists() || fs::is_empty(path) || gguf::starts_as_gguf(path)) return;
    destination_.fail("it is not a GGUF",
                      "choose another name: --force replaces only a GGUF or an empty file");
  }

  const Destination& destination_;
  const Checkpoint& source_;
  const SingleFile& contents_;
  SideFiles side_files_;
  FileWatch watch_;
  OutputFile file_;
  Credits credits_;
  FileLayout layout_;
};

}  // namespace

std::unique_ptr<Output> Output::make(const CompressRequest& request, const Checkpoint& source,
                                     Encoder& encoder) {
  if (encoder.plan().file) return std::make_unique<FileOutput>(request, source, encoder.plan());
  return std::make_unique<FolderOutput>(request, source, encoder);
}

}  // namespace bitfold
