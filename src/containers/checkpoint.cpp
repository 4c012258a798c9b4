#include "containers/checkpoint.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/files/model_file.h"
#include "base/files/weight_files.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "containers/problems.h"
#include "containers/safetensors/safetensors.h"

namespace bitfold {
namespace {

[[noreturn]] void fail_without_weights(const fs::path& folder) {
  std::vector<std::string> components;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path extension = entry.path().extension();
    const std::string cause =
        fmt::format("it has {}, but no .safetensors weights", entry.path().filename().string());
    if (extension == ".gguf") {
      throw Error(folder.string(), cause, "use the Hugging Face model that the GGUF file was made from");
    }
    if (extension == ".bin" || extension == ".pt" || extension == ".pth") {
      throw Error(folder.string(), cause, "load it with transformers and call save_pretrained to convert it");
    }
    if (fs::exists(entry.path() / "config.json")) components.push_back(entry.path().filename().string());
  }
  std::ranges::sort(components);
  throw Error(folder.string(), "it has no .safetensors weights",
              components.empty() ? "name the model's own folder"
                                 : "name one of its folders: " + abridged_list(components));
}

std::vector<fs::path> find_weight_files(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const std::string& name : choose_weight_files(folder.string(), folder, names_in(folder))) {
    files.push_back(folder / name);
  }
  if (files.empty()) fail_without_weights(folder);
  return files;
}

}  // namespace

fs::path model_folder(const fs::path& path) {
  if (fs::is_directory(path)) return path;
  return path.has_parent_path() ? path.parent_path() : ".";
}

Checkpoint::Checkpoint(const fs::path& path, Problems* problems)
    : problems_(problems),
      path_(path),
      folder_(model_folder(path)),
      weight_files_(fs::is_directory(path) ? find_weight_files(path) : std::vector{path}) {
  for (const fs::path& file : weight_files_) {
    check([&] {
      if (file != path && !has_model_file(file)) {
        throw Error(file.string(), "this shard of the model is missing", "download or copy the model again");
      }
      std::ranges::move(read_safetensors(file), std::back_inserter(tensors_));
    });
  }
  for (const Tensor& tensor : tensors_) {
    const Tensor* first = by_name_.emplace(tensor.name, &tensor).first->second;
    if (first == &tensor) continue;
    check([&] {
      tensor.fail("is also in " + first->file->path().filename().string(), "name the one file that you mean");
    });
  }
  config_ = side_json("config.json");
}

uint64_t Checkpoint::weight_file_bytes() const {
  uint64_t bytes = 0;
  for (const fs::path& file : weight_files_) bytes += fs::file_size(file);
  return bytes;
}

std::string Checkpoint::weights_stem() const {
  const bool diffusers =
      !weight_files_.empty() && weight_files_.front().filename().string().starts_with(kWeightStems[1]);
  return std::string(kWeightStems[diffusers ? 1 : 0]);
}

const Tensor* Checkpoint::find(std::string_view name) const {
  const auto entry = by_name_.find(name);
  return entry == by_name_.end() ? nullptr : entry->second;
}

const Tensor& Checkpoint::at(std::string_view name) const {
  if (const Tensor* tensor = find(name)) return *tensor;
  throw Error(path_.string(), fmt::format("tensor {} is missing", name),
              "check that the model is complete, with its own config and any manifest");
}

std::optional<JsonView> Checkpoint::side_json(std::string_view file_name) const {
  return JsonView::read_if_present(folder_ / file_name);
}

bool Checkpoint::check(FunctionRef<void()> rule) const {
  if (is_being_verified()) return problems_->check(rule);
  rule();
  return true;
}

bool Checkpoint::check(const std::string& module, FunctionRef<void()> rule) const {
  return is_being_verified() ? problems_->check(module, rule) : check(rule);
}

}  // namespace bitfold
