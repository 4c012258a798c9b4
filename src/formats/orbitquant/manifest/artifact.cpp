#include "formats/orbitquant/manifest/artifact.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "base/files/sha256.h"
#include "base/json/json.h"
#include "bitfold/error.h"
#include "containers/safetensors/safetensors.h"
#include "formats/provenance.h"

namespace bitfold::orbitquant {
namespace {

constexpr const char* kWeightsFile = "model.safetensors";

/// Small vectors, gathered for one file.
class Vectors {
 public:
  template <class T>
  void add(const std::string& name, DType dtype, const std::vector<T>& values) {
    const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
    if (contents_.try_emplace(name, bytes.begin(), bytes.end()).second) {
      specs_.push_back({name, dtype, {values.size()}});
    }
  }

  void save(const fs::path& path) const {
    save_safetensors(path, specs_, [&](const TensorWriter& writer) {
      for (const auto& [name, bytes] : contents_) writer.write_bytes(name, 0, bytes);
    });
  }

 private:
  std::vector<TensorSpec> specs_;
  std::map<std::string, std::vector<std::byte>> contents_;
};

void add_rotation(Vectors& vectors, const Transform& rotation, int64_t seed) {
  const std::vector<int64_t> permutation(rotation.sources.begin(), rotation.sources.end());
  std::vector<int64_t> inverse(permutation.size());
  for (size_t i = 0; i < permutation.size(); ++i) inverse[permutation[i]] = static_cast<int64_t>(i);
  const std::string name =
      fmt::format("dim{}_seed{}_block{}", permutation.size(), seed, rotation.hadamard_block);
  vectors.add(name + ".permutation", DType::I64, permutation);
  vectors.add(name + ".inverse_permutation", DType::I64, inverse);
  vectors.add(name + ".signs", DType::I8,
              std::vector<int8_t>(rotation.factors.begin(), rotation.factors.end()));
  vectors.add(name + ".normalization", DType::F32,
              std::vector{static_cast<float>(1 / std::sqrt(rotation.hadamard_block))});
}

void write_bases(const fs::path& folder, const Manifest& manifest, const Bases& bases) {
  Vectors codebooks;
  Vectors rotations;
  for (const PackedModule& module : manifest.modules) {
    if (module.storage != Storage::Rotated) continue;
    add_rotation(rotations, *bases.rotation(module.in_features), manifest.config.rotation_seed);
    for (const size_t bits : {module.bits, manifest.config.activation_bits}) {
      const Codebook& codebook = *bases.codebook(module.in_features, bits);
      const std::string name = codebook_name(module.in_features, bits);
      codebooks.add(name + ".centroids", DType::F32, codebook.centroids);
      codebooks.add(name + ".boundaries", DType::F32, codebook.boundaries);
    }
  }
  codebooks.save(folder / kCodebooksFile);
  rotations.save(folder / kRotationsFile);
}

/// What the index and the manifest both start with.
Json heading_of(const Config& config, const Provenance& provenance) {
  Json heading = {{"artifact_format", kArtifactFormat},
                  {"source_model_id", provenance.model_id},
                  {"source_revision", provenance.revision},
                  {"source_license", "unknown"}};
  for (const char* key : kArtifactSettings) heading[key] = config.json.value().value(key, Json());
  return heading;
}

Json index_of(Json heading) {
  heading.update({{"_class_name", "OrbitQuantComponentArtifact"},
                  {"component", "transformer"},
                  {"weight_name", kWeightsFile},
                  {"quantization_config", kConfigFile},
                  {"manifest", kManifestFile},
                  {"codebooks", kCodebooksFile},
                  {"rotations", kRotationsFile}});
  return heading;
}

/// Upstream's place for its own benchmarks.
void write_placeholders(const fs::path& folder) {
  write_json(folder / kPromptsFile, {{"prompts", Json::array()}});
  fs::create_directory((folder / kSummaryFile).parent_path());
  write_json(folder / kSummaryFile, {{"status", "not_run"}});
}

Json manifest_of(Json json, const Manifest& manifest, const Checkpoint& source, const fs::path& folder) {
  const Config& config = manifest.config;
  json["block_size_policy"] = config.block_size ? "explicit" : "largest_power_of_two_dividing_dim";
  json["adaln_policy"] = fmt::format("int4_rtn_group{}_bf16_activation", config.adaln_group_size);
  for (const char* list : {"quantized_modules", "adaln_modules", "skipped_modules"}) {
    json[list] = Json::array();
  }
  for (const PackedModule& module : manifest.modules) {
    const bool adaln = module.storage == Storage::AdaLn;
    json[adaln ? "adaln_modules" : "quantized_modules"].push_back(module.name);
    if (!adaln && module.bits != config.weight_bits) {
      append_member(json["module_bits"], module.name, module.bits);
    }
    if (module.codes_per_row(config) != module.in_features) {
      append_member(json["adaln_in_features"], module.name, module.in_features);
    }
  }
  for (const Module& module : unlisted_modules(manifest, source)) {
    if (module.kind == ModuleKind::Linear || module.kind == ModuleKind::Head) {
      json["skipped_modules"].push_back(module.name);
    }
  }
  for (const Tensor& tensor : read_safetensors(folder / kWeightsFile)) {
    append_member(json["module_shapes"], tensor.name, tensor.shape);
  }
  return json;
}

Checksums checksums_of(const fs::path& folder) {
  Checksums checksums;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) {
      checksums[entry.path().lexically_relative(folder)] = sha256_of_file(entry.path());
    }
  }
  return checksums;
}

}  // namespace

void plan_artifact(Plan& plan, const Checkpoint& source) {
  const auto conv1d = std::ranges::find(plan.sources, ModuleKind::Conv1D, &Module::kind);
  if (conv1d != plan.sources.end()) {
    throw Error(source.path().string(),
                fmt::format("{} is a Conv1D, which upstream cannot load from an artifact", conv1d->name),
                "leave --layout out");
  }
  plan.sharding = Sharding::OneFile;
  plan.weights_stem = fs::path(kWeightsFile).stem();
  const auto is_left_out = [&](const Module& module) {
    const bool tied = module.borrows_weight() || module.weight == find_redundant_head(source, false);
    return module.kind == ModuleKind::Head && tied && plan.description.find(module.name) == nullptr;
  };
  if (std::ranges::any_of(classify_modules(source), is_left_out)) {
    plan.description.notes.emplace_back(
        "The tied head is not stored, so load_orbitquant_artifact needs strict=False.");
  }
}

void write_artifact(const fs::path& folder, const Manifest& manifest, const Bases& bases,
                    const Checkpoint& source) {
  const Provenance provenance(source);
  const Json heading = heading_of(manifest.config, provenance);
  write_bases(folder, manifest, bases);
  write_json(folder / kConfigFile, manifest.config.json.value());
  write_json(folder / kIndexFile, index_of(heading));
  write_placeholders(folder);

  Checksums checksums = checksums_of(folder);
  Json listing = manifest_of(heading, manifest, source, folder);
  for (const char* file :
       {kWeightsFile, kCodebooksFile, kRotationsFile, kConfigFile, kIndexFile, kPromptsFile, kSummaryFile}) {
    listing["checksums"][file] = checksums.at(file);
  }
  write_json(folder / kManifestFile, listing);

  checksums[kManifestFile] = sha256_of_file(folder / kManifestFile);
  std::string lines;
  for (const auto& [file, digest] : checksums) lines += fmt::format("{}  {}\n", digest, file);
  write_text(folder / kChecksumsFile, lines);
}

}  // namespace bitfold::orbitquant
