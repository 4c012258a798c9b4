#include <algorithm>
#include <cmath>
#include <set>

#include <fmt/core.h>

#include "base/json/json.h"
#include "base/stopwatch.h"
#include "containers/side_files/checksums.h"
#include "formats/config_keys.h"
#include "formats/loader_notes.h"
#include "formats/module_names.h"
#include "formats/orbitquant/budget.h"
#include "formats/orbitquant/gptq_encoder.h"
#include "formats/orbitquant/manifest/artifact.h"
#include "formats/orbitquant/orbitquant.h"
#include "formats/orbitquant/selection.h"
#include "formats/orbitquant/storage/adaln.h"
#include "formats/orbitquant/storage/bit_stream.h"
#include "weights/input_kernels.h"

namespace bitfold::orbitquant {
namespace {

/// Upstream's own rounding, bit for bit.
class RowEncoder {
 public:
  RowEncoder(const PackedModule& module, const Config& config, const Bases& bases, Isa isa)
      : isa_(isa),
        rotation_(bases.rotation(module.in_features)),
        quantizer_(*bases.codebook(module.in_features, module.bits), isa),
        epsilon_(config.activation_eps) {}

  /// Returns the row's length, which is not finite if a weight is not.
  float encode(std::span<const float> row, std::span<uint8_t> indices) const {
    thread_local Buffer<float> buffer;
    const std::span<float> direction = buffer.scratch(row.size());
    const float length = input_kernels(isa_).norm(row);
    rotation_->apply(row, direction, isa_);
    input_kernels(isa_).divide(direction, std::max(length, epsilon_));
    quantizer_.apply(direction, indices.data());
    return length;
  }

 private:
  Isa isa_;
  std::shared_ptr<const Transform> rotation_;
  CodebookQuantizer quantizer_;
  float epsilon_;
};

/// Encodes `rows_at_once` rows a call, or fewer.
struct RowCoder {
  size_t rows_at_once;
  FunctionRef<void(size_t first_row, ConstFloats rows, MatrixView<uint8_t> codes, Floats scales)> encode;
};

bool all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

[[noreturn]] void fail_row(const Module& source, size_t output, std::span<const float> weights) {
  const auto bad = std::ranges::find_if_not(weights, [](float weight) { return std::isfinite(weight); });
  if (bad != weights.end()) {
    source.weight->fail_not_finite(source.kind == ModuleKind::Conv1D ? bad - weights.begin() : output);
  }
  source.weight->fail(fmt::format("has weights for output {} whose squares overflow float32", output),
                      "leave the module out with --exclude");
}

/// `first_row` is a multiple of `kIndicesPerWord`, so the chunk's part of the stream starts on a byte.
void encode_chunk(const Module& source, const PackedModule& module, const Config& config, size_t first_row,
                  size_t rows, const RowCoder& coder, const TensorWriter& writer) {
  thread_local Buffer<uint8_t> code_buffer;
  thread_local Matrix weights;
  const size_t codes_per_row = module.codes_per_row(config);
  const std::span<uint8_t> codes = code_buffer.scratch(rows * codes_per_row);
  Matrix scales(rows, module.scales_per_row(config));

  for (size_t first = 0; first < rows; first += coder.rows_at_once) {
    const size_t count = std::min(coder.rows_at_once, rows - first);
    weights.reshape(count, module.in_features);
    source.read_outputs(first_row + first, weights.values());
    coder.encode(first_row + first, weights, {&codes[first * codes_per_row], count, codes_per_row},
                 scales.view().slice_rows(first, count));
    for (size_t row = 0; row < count; ++row) {
      if (!all_finite(scales.row(first + row))) fail_row(source, first_row + first + row, weights.row(row));
    }
  }
  writer.write(module.codes_name(), packed_bytes(first_row * codes_per_row, module.bits),
               pack_indices(codes, module.bits));
  writer.write_floats(module.scales_name(), first_row * scales.columns(), scales.values());
}

void encode_rows(const Module& source, const PackedModule& module, const Config& config,
                 const RowCoder& coder, const EncodeContext& context) {
  // A large matrix gives its pages back as it goes.
  constexpr size_t kChunksPerRelease = 128;
  const size_t chunk_rows = round_up(std::max(rows_per_chunk(source), coder.rows_at_once), kIndicesPerWord);
  const size_t slab_rows = kChunksPerRelease * chunk_rows;
  for (size_t slab = 0; slab < module.out_features; slab += slab_rows) {
    if (slab > 0) source.weight->release();
    context.runtime.pool.for_each_run(
        std::min(slab_rows, module.out_features - slab), chunk_rows, [&](size_t first, size_t rows) {
          encode_chunk(source, module, config, slab + first, rows, coder, context.writer);
        });
  }
}

constexpr Loader kLoader = {
    "orbitquant",
    "llama mistral qwen2 qwen3 gemma2 gemma3_text phi3 gpt_neox opt gpt2 qwen3_moe mixtral bert roberta "
    "xlm-roberta distilbert mpnet whisper vit deit",
    "import orbitquant\n"
    "from transformers import {model}\n"
    "model = {model}.from_pretrained({path})"};

/// Unless orbitquant is imported, transformers passes over packed tensors and runs on random weights. A
/// weight of the wrong shape makes it raise. Each stack gets one, since a tower may be loaded alone.
void add_tripwires(Description& description) {
  std::set<std::string> stacks;
  for (CompressedModule& module : description.modules) {
    if (stacks.insert(stack_of(module.name)).second) module.tensors.push_back(tripwire(module.name));
  }
}

void add_notes(const Checkpoint& source, const Config& config, Plan& plan) {
  std::vector<std::string>& notes = plan.description.notes;
  if (config.activation_bits < 4 || (config.weight_bits < 4 && plan.calibration == Calibration::None)) {
    notes.emplace_back(
        "Below 4 bits, plain rounding ruins a small language model. Use --rounding gptq, with activations of "
        "4 bits or more.");
  }
  if (has_fused_experts(source)) {
    notes.emplace_back(
        "Experts and routers stay dense, since orbitquant cannot load packed ones. --method quanto "
        "compresses them.");
  }
}

class OrbitEncoder final : public Encoder {
 public:
  OrbitEncoder(const Checkpoint& source, const Recipe& recipe, const Choices& choices, Selection selection)
      : source_(source),
        is_artifact_(choices.is_artifact),
        manifest_(std::move(selection.manifest)),
        bases_(manifest_.config),
        plan_{describe_modules(manifest_.modules, manifest_.config), std::move(selection.sources),
              std::move(selection.casts)} {
    plan_.budget = choices.budget;
    if (plan_.budget) plan_.effort = choose_effort(choices.effort, true, source, recipe, plan_.description);
    if (plan_.budget && recipe.widths.empty()) {
      plan_.widths = offer_widths(manifest_);
      for (size_t module = 0; module < plan_.widths.size(); ++module) plan_.alike[module] = "all";
    }
    if (choices.rounding == Rounding::Gptq || plan_.effort != Effort::None)
      plan_.calibration = Calibration::Hessian;
    plan_.folding = manifest_.config.activation_bits <= manifest_.config.weight_bits ? Folding::ForInputs
                                                                                     : Folding::ForWeights;
    add_notes(source, manifest_.config, plan_);
    if (plan_.calibration == Calibration::None && !choices.effort && manifest_.config.weight_bits <= 4)
      suggest_effort(source, plan_.description);
    if (is_artifact_) {
      plan_artifact(plan_, source);
    } else if (!model_type(source).empty()) {
      add_tripwires(plan_.description);
    }
    kLoader.advise(source, plan_);
    if (is_artifact_) plan_.loading.reset();
  }

  const Plan& plan() const override { return plan_; }

  ModuleOutcome encode(size_t index, const EncodeContext& context) override {
    const PackedModule& module = manifest_.modules[index];
    const Config& config = manifest_.config;
    const Module source = context.aimed(plan_.sources[index]);
    const auto encode_each_row = [&](const auto& encode_row) {
      const auto encode = [&](size_t /*first_row*/, ConstFloats rows, MatrixView<uint8_t> codes,
                              Floats scales) {
        for (size_t i = 0; i < rows.rows; ++i) encode_row(rows.row(i), codes.row(i), scales.row(i));
      };
      // A Conv1D's outputs are columns, which are cheaper to read many at a time.
      encode_rows(source, module, config, {module.transposed ? rows_per_chunk(source) : 1, encode}, context);
    };

    if (module.storage == Storage::AdaLn) {
      encode_each_row(encode_adaln_row);
      if (context.rounded.rows > 0)
        source.read_outputs(0, {context.rounded.data, source.weight->elements()});  // near enough
    } else if (plan_.calibration == Calibration::None) {
      const RowEncoder encoder(module, config, bases_, context.runtime.isa);
      encode_each_row([&](std::span<const float> row, std::span<uint8_t> indices, std::span<float> length) {
        length[0] = encoder.encode(row, indices);
      });
    } else {
      const GptqEncoder encoder(module, bases_, *context.statistics, context.runtime);
      const auto encode = [&](size_t first_row, ConstFloats rows, MatrixView<uint8_t> indices, Floats norms) {
        encoder.encode(rows, indices, {norms.data, norms.rows});
        if (context.rounded.rows > 0)
          encoder.decode(indices, {norms.data, norms.rows}, context.rounded.slice_rows(first_row, rows.rows));
      };
      encode_rows(source, module, config, {ErrorFeedback::kStripRows, encode}, context);
      return {.notes = encoder.notes()};
    }
    return {};
  }

  void finish(const fs::path& folder) override {
    // An artifact's loader is strict, and takes no tripwire. With no `quant_method`, transformers raises too.
    const bool needs_guard = is_artifact_ && !model_type(source_).empty();
    edit_config(folder, [&](Json& config) {
      config["quantization_config"] =
          needs_guard ? Json{{"format", kArtifactFormat}} : manifest_.config.json.value();
    });
    if (is_artifact_) return write_artifact(folder, manifest_, bases_, source_);
    write_manifest(folder, manifest_, source_, stopwatch_.seconds());
  }

  void seal(const fs::path& folder) override {
    if (!is_artifact_) return;
    fs::remove(folder / kChecksumsFile);
    fs::remove(folder / kManifestFile);
    write_artifact(folder, manifest_, bases_, source_);
  }

 private:
  const Stopwatch stopwatch_;
  const Checkpoint& source_;
  bool is_artifact_;
  Manifest manifest_;
  Bases bases_;
  Plan plan_;
};

}  // namespace

std::unique_ptr<Encoder> plan(const Choices& choices, const Checkpoint& source, const Recipe& recipe) {
  return std::make_unique<OrbitEncoder>(source, recipe, choices, make_selection(source, recipe, choices));
}

}  // namespace bitfold::orbitquant
