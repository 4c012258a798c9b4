#include "hub/selection.h"

#include <algorithm>
#include <array>
#include <set>
#include <span>

#include <fmt/core.h>

#include "base/sha256.h"
#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

using Paths = std::set<std::string>;

constexpr uint64_t kLargestSideFile = 100'000'000;
constexpr uint64_t kLargestSideTensors = 16'000'000;

constexpr std::array kEntryPoints{"model.safetensors.index.json",
                                  "diffusion_pytorch_model.safetensors.index.json", "model.safetensors",
                                  "diffusion_pytorch_model.safetensors"};
constexpr std::array kSideFiles{"*.json", "*.jinja", "*.txt",    "*.model",     "*.tiktoken",
                                "*.py",   "*.md",    "LICENSE*", kChecksumsFile};
constexpr std::array kForeignWeights{"*.bin", "*.gguf", "*.onnx", "*.onnx_data", "*.pt",
                                     "*.pth", "*.ckpt", "*.h5",   "*.msgpack"};

bool matches(const RepoFile& file, std::span<const char* const> patterns) {
  return std::ranges::any_of(patterns, [&](const char* pattern) { return glob_match(pattern, file.path); });
}

bool is_top_level(const RepoFile& file) { return !contains(file.path, "/"); }
bool is_safetensors(const RepoFile& file) { return file.path.ends_with(".safetensors"); }

bool is_side_file(const RepoFile& file) {
  const bool belongs = is_top_level(file) || glob_match("[0-9]_Pooling/config.json", file.path) ||
                       glob_match("additional_chat_templates/*.jinja", file.path);
  return belongs && file.size <= kLargestSideFile && matches(file, kSideFiles) && !is_safetensors(file) &&
         !matches(file, kForeignWeights);
}

/// Mistral's repositories repeat their weights as consolidated.safetensors.
bool is_side_tensors(const RepoFile& file) {
  return is_top_level(file) && is_safetensors(file) && file.size <= kLargestSideTensors &&
         !file.path.starts_with("consolidated");
}

[[noreturn]] void fail_without_weights(const std::string& repository, const Listing& listing) {
  std::vector<std::string> nested;
  std::vector<std::string> foreign;
  for (const auto& [path, file] : listing) {
    if (is_safetensors(file)) nested.push_back(path);
    if (matches(file, kForeignWeights)) foreign.push_back(path);
  }
  if (!nested.empty()) {
    throw Error(repository,
                fmt::format("its safetensors weights are all in subfolders ({})", abridged_list(nested, 3)),
                "download it with `hf download`, and name the subfolder that you want");
  }
  if (!foreign.empty()) {
    throw Error(repository, fmt::format("it has no safetensors weights, only {}", abridged_list(foreign, 3)),
                "name a repository with the same model as safetensors, or convert it with transformers");
  }
  throw Error(repository, "it has no weights", "check the name and the revision");
}

Paths indexed_shards(const fs::path& index, const Listing& listing) {
  Paths shards;
  for (const auto& [tensor, shard] : JsonView::read(index).at("weight_map").members()) {
    const auto found = listing.find(shard.string());
    if (found == listing.end() || !is_safetensors(found->second)) {
      shard.fail(fmt::format("names {}, which is not among the model's safetensors files", shard.string()),
                 "download the model again, or try another revision");
    }
    shards.insert(shard.string());
  }
  return shards;
}

Paths weight_paths(const Listing& listing, const fs::path& snapshot) {
  if (const RepoFile* entry = find_entry_point(listing)) {
    return is_safetensors(*entry) ? Paths{entry->path} : indexed_shards(snapshot / entry->path, listing);
  }
  Paths paths;
  for (const auto& [path, file] : listing) {
    if (is_top_level(file) && is_safetensors(file)) paths.insert(path);
  }
  return paths;
}

}  // namespace

RepoFiles select_side_files(const Listing& listing) {
  RepoFiles files;
  for (const auto& [path, file] : listing) {
    if (is_side_file(file)) files.push_back(file);
  }
  return files;
}

ModelFiles select_model_files(const std::string& repository, const Listing& listing,
                              const fs::path& snapshot) {
  const Paths weights = weight_paths(listing, snapshot);
  if (weights.empty()) fail_without_weights(repository, listing);
  const Checksums checksummed = read_checksums(snapshot);
  ModelFiles files;
  for (const auto& [path, file] : listing) {
    const bool listed = checksummed.contains(path) && !matches(file, kForeignWeights) && !is_side_file(file);
    const bool small = file.size <= (is_safetensors(file) ? kLargestSideTensors : kLargestSideFile);
    if (weights.contains(path) || (listed && !small && is_safetensors(file))) {
      files.weights.push_back(file);
    } else if (is_side_tensors(file) || (listed && small)) {
      files.companions.push_back(file);
    }
  }
  return files;
}

const RepoFile* find_entry_point(const Listing& listing) {
  for (const char* name : kEntryPoints) {
    if (const auto found = listing.find(name); found != listing.end()) return &found->second;
  }
  return nullptr;
}

}  // namespace bitfold
