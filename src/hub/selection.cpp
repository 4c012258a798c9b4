#include "hub/selection.h"

#include <algorithm>
#include <array>
#include <functional>
#include <span>

#include <fmt/core.h>

#include "base/files/gguf_names.h"
#include "base/files/sha256.h"
#include "base/files/side_file_names.h"
#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

constexpr uint64_t kLargestExtra = 100'000'000;
constexpr uint64_t kLargestSideTensors = 16'000'000;

/// The formats' manifests, and what custom code may read.
constexpr std::array kExtras{"*.json", "*.jinja", "*.txt", "*.model", "*.md", kChecksumsFile};
constexpr std::array kForeignWeights{"*.bin", "*.gguf", "*.onnx", "*.onnx_data", "*.pt",
                                     "*.pth", "*.ckpt", "*.h5",   "*.msgpack"};

bool matches(const std::string& name, std::span<const char* const> patterns) {
  return std::ranges::any_of(patterns, [&](const char* pattern) { return glob_match(pattern, name); });
}

bool is_top_level(const std::string& name) { return !contains(name, "/"); }
bool is_safetensors(const std::string& name) { return name.ends_with(".safetensors"); }

}  // namespace

Selection::Selection(const HubName& name, const Listing& listing, const fs::path& snapshot)
    : listing_(listing),
      model_(name.inside(name.repository)),
      gguf_(name.gguf),
      prefix_(name.subfolder.empty() ? "" : name.subfolder + "/"),
      folder_(name.inside(snapshot)) {
  for (const auto& [path, entry] : listing) {
    if (path.starts_with(prefix_)) names_.insert(path.substr(prefix_.size()));
  }
}

RepoFiles Selection::side_files() const {
  RepoFiles files;
  for (const std::string& name : names_) {
    if (is_side(name)) files.push_back(file(name));
  }
  return files;
}

RepoFiles Selection::index() const {
  const std::optional<std::string> entry = find_entry_point(folder_, names_);
  if (!entry || is_safetensors(*entry) || !names_.contains(*entry)) return {};
  return {file(*entry)};
}

RepoFiles Selection::weights() const {
  RepoFiles files;
  for (const std::string& name : choose_weight_files(model_, folder_, names_)) {
    if (!names_.contains(name) || !is_safetensors(name)) {
      throw Error(
          model_,
          fmt::format("its weights should include {}, which is not among its safetensors files", name),
          "try another revision");
    }
    files.push_back(file(name));
  }
  if (files.empty()) fail_without_weights();
  return files;
}

RepoFiles Selection::companions() const {
  const FileNames chosen = choose_weight_files(model_, folder_, names_);
  const FileNames modules = module_folders();
  const Checksums listed = read_checksums(folder_);
  const auto is_companion = [&](const std::string& name) {
    if (chosen.contains(name) || is_side(name)) return false;
    if (is_of_module(name, modules)) return true;
    // Mistral's repositories repeat their weights as consolidated.safetensors.
    if (matches(name, kForeignWeights) || name.starts_with("consolidated")) return false;
    if (listed.contains(name)) return file(name).size <= kLargestExtra;
    return is_top_level(name) && is_safetensors(name) && file(name).size <= kLargestSideTensors;
  };
  RepoFiles files;
  for (const std::string& name : names_) {
    if (is_companion(name)) files.push_back(file(name));
  }
  return files;
}

RepoFiles Selection::gguf_parts() const {
  RepoFiles files;
  for (const std::string& name : choose_gguf_files(model_, names_, gguf_)) files.push_back(file(name));
  return files;
}

bool Selection::is_side(const std::string& name) const {
  if (is_safetensors(name) || matches(name, kForeignWeights)) return false;
  return is_side_file(name) ||
         (is_top_level(name) && matches(name, kExtras) && file(name).size <= kLargestExtra);
}

bool Selection::is_of_module(const fs::path& name, const FileNames& modules) const {
  if (!name.has_parent_path() || !is_module_file(name)) return false;
  if (name.extension() == ".bin" && names_.contains(name.parent_path() / "model.safetensors")) return false;
  return is_side_file(name) || modules.contains(name.parent_path());
}

FileNames Selection::module_folders() const {
  FileNames folders;
  if (const std::optional<JsonView> modules = JsonView::read_if_present(folder_ / "modules.json")) {
    for (const JsonView& module : modules->items()) folders.insert(module.string_or("path", ""));
  }
  return folders;
}

void Selection::fail_without_weights() const {
  FileNames subfolders;
  std::vector<std::string> foreign;
  for (const std::string& name : names_) {
    if (is_safetensors(name) && !is_top_level(name) && !is_side_file(name)) {
      subfolders.insert(model_ / fs::path(name).parent_path());
    }
    if (matches(name, kForeignWeights)) foreign.push_back(name);
  }
  if (!subfolders.empty()) {
    throw Error(model_, "its safetensors weights are all in subfolders",
                "name one: " + abridged_list({subfolders.begin(), subfolders.end()}));
  }
  const auto is_gguf = [](const std::string& name) { return name.ends_with(".gguf"); };
  if (std::ranges::any_of(foreign, is_gguf)) {
    std::erase_if(foreign, std::not_fn(is_gguf));
    throw Error(model_, fmt::format("it has no safetensors weights, only {}", abridged_list(foreign, 30)),
                fmt::format("add a colon and a type, as in {}:Q4_K_M", model_));
  }
  if (!foreign.empty()) {
    throw Error(model_, fmt::format("it has no safetensors weights, only {}", abridged_list(foreign, 3)),
                "name a repository with the same model as safetensors, or convert it with transformers");
  }
  throw Error(model_, "it has no weights", "check the name and the revision");
}

}  // namespace bitfold
