#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "base/json.h"
#include "base/stopwatch.h"
#include "formats/orbitquant/adaln.h"
#include "formats/orbitquant/artifact.h"
#include "formats/orbitquant/orbitquant.h"
#include "formats/orbitquant/rotated.h"
#include "formats/orbitquant/selection.h"

namespace bitfold::orbitquant {
namespace {

using EncodeRow =
    FunctionRef<void(std::span<const float> row, std::span<uint8_t> codes, std::span<float> scales)>;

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
                  size_t rows, EncodeRow encode_row, const TensorWriter& writer) {
  thread_local Buffer<uint8_t> code_buffer;
  thread_local Matrix weights;
  const size_t codes_per_row = module.codes_per_row(config);
  const std::span<uint8_t> codes = code_buffer.scratch(rows * codes_per_row);
  Matrix scales(rows, module.scales_per_row(config));

  // A Conv1D's outputs are columns, which are cheaper to read many at a time.
  const size_t rows_at_once = module.transposed ? rows : 1;
  weights.reshape(rows_at_once, module.in_features);
  for (size_t row = 0; row < rows; ++row) {
    if (row % rows_at_once == 0) source.read_outputs(first_row + row, weights.values());
    const std::span<const float> values = weights.row(row % rows_at_once);
    encode_row(values, codes.subspan(row * codes_per_row, codes_per_row), scales.row(row));
    if (!all_finite(scales.row(row))) fail_row(source, first_row + row, values);
  }
  writer.write(module.codes_name(), packed_bytes(first_row * codes_per_row, module.bits),
               pack_indices(codes, module.bits));
  writer.write_floats(module.scales_name(), first_row * scales.columns(), scales.values());
}

void encode_rows(const Module& source, const PackedModule& module, const Config& config, EncodeRow encode_row,
                 const EncodeContext& context) {
  // A large matrix gives its pages back as it goes.
  constexpr size_t kChunksPerRelease = 128;
  const size_t chunk_rows = round_up(rows_per_chunk(source), kIndicesPerWord);
  const size_t slab_rows = kChunksPerRelease * chunk_rows;
  for (size_t slab = 0; slab < module.out_features; slab += slab_rows) {
    if (slab > 0) source.weight->release();
    context.runtime.pool.for_each_run(
        std::min(slab_rows, module.out_features - slab), chunk_rows, [&](size_t first, size_t rows) {
          encode_chunk(source, module, config, slab + first, rows, encode_row, context.writer);
        });
  }
}

class OrbitEncoder final : public Encoder {
 public:
  OrbitEncoder(const Checkpoint& source, const Recipe& recipe, Selection selection)
      : source_(source),
        is_artifact_(recipe.options.choice("--layout", {"pretrained", "artifact"}) == "artifact"),
        manifest_(std::move(selection.manifest)),
        bases_(manifest_.config),
        plan_{describe_modules(manifest_.modules, manifest_.config), std::move(selection.sources),
              std::move(selection.casts)} {
    if (is_artifact_) plan_artifact(plan_, source);
  }

  const Plan& plan() const override { return plan_; }

  ModuleOutcome encode(size_t index, const EncodeContext& context) override {
    const PackedModule& module = manifest_.modules[index];
    const Config& config = manifest_.config;
    if (module.storage == Storage::AdaLn) {
      const auto encode_row = [](auto... row_and_results) { encode_adaln_row(row_and_results...); };
      encode_rows(plan_.sources[index], module, config, encode_row, context);
    } else {
      const RowEncoder encoder(module, config, bases_, context.runtime.isa);
      const auto encode_row = [&](std::span<const float> row, std::span<uint8_t> indices,
                                  std::span<float> length) { length[0] = encoder.encode(row, indices); };
      encode_rows(plan_.sources[index], module, config, encode_row, context);
    }
    return {};
  }

  void finish(const fs::path& folder) override {
    if (source_.config()) write_json(folder / "config.json", config_for_upstream(source_.config()->value()));
    if (is_artifact_) return write_artifact(folder, manifest_, bases_, source_);
    write_manifest(folder, manifest_, source_, stopwatch_.seconds());
  }

 private:
  Json config_for_upstream(Json model) const {
    model["quantization_config"] = manifest_.config.json.value();
    if (std::ranges::count(plan_.sources, ModuleKind::Head, &Module::kind) > 0) {
      model["tie_word_embeddings"] = false;
    }
    return model;
  }

  const Stopwatch stopwatch_;
  const Checkpoint& source_;
  bool is_artifact_;
  Manifest manifest_;
  Bases bases_;
  Plan plan_;
};

}  // namespace

std::unique_ptr<Encoder> plan(const Checkpoint& source, const Recipe& recipe) {
  return std::make_unique<OrbitEncoder>(source, recipe, make_selection(source, recipe));
}

}  // namespace bitfold::orbitquant
