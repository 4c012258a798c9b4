#include "checkpoint/checkpoint.h"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/core.h>

#include "base/model_file.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "checkpoint/problems.h"
#include "checkpoint/safetensors.h"

namespace bitfold {
namespace {

using namespace std::string_view_literals;

constexpr size_t kMaxShards = 10'000;
constexpr std::array<std::string_view, 2> kStems = {"model", "diffusion_pytorch_model"};

// Only the file names are taken from an index: some converters leave its list of tensors stale.
std::vector<fs::path> indexed_shards(const fs::path& index_path) {
  const JsonView weight_map = JsonView::read(index_path).at("weight_map");
  std::set<std::string> names;
  for (const auto& [tensor, entry] : weight_map.members()) {
    const std::string& name = entry.string();
    if (name.find_first_of("/\0"sv) != name.npos || name.find_first_not_of('.') == name.npos) {
      entry.fail("names a file outside the folder", "check where the model came from");
    }
    names.insert(name);
  }
  if (names.empty() || names.size() > kMaxShards) {
    weight_map.fail(fmt::format("should name from 1 to {} files", kMaxShards),
                    "download or copy the model again");
  }
  std::vector<fs::path> shards;
  shards.reserve(names.size());
  for (const std::string& name : names) shards.push_back(index_path.parent_path() / name);
  return shards;
}

/// All the shards that a name such as "model-00002-of-00003.safetensors" tells of. Empty for any other name.
std::vector<fs::path> numbered_shards(const fs::path& file) {
  constexpr size_t kNumbering = "00002-of-00003"sv.size();
  const std::string stem = file.stem().string();
  if (!glob_match("*-[0-9][0-9][0-9][0-9][0-9]-of-0[0-9][0-9][0-9][0-9]", stem)) return {};
  const std::string count = stem.substr(stem.rfind('-') + 1);
  const auto shard = [&](int number) {
    return file.parent_path() /
           fmt::format("{}{:05}-of-{}.safetensors", stem.substr(0, stem.size() - kNumbering), number, count);
  };
  std::vector<fs::path> shards;
  if (fs::exists(shard(0))) return shards;  // those who count from 0 disagree on where it ends
  for (int number = 1; number <= *parse_integer(count); ++number) shards.push_back(shard(number));
  return shards;
}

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
  for (const std::string_view stem : kStems) {
    const fs::path single = folder / fmt::format("{}.safetensors", stem);
    const fs::path index = folder / fmt::format("{}.safetensors.index.json", stem);
    if (has_model_file(single)) return {single};  // transformers, too, prefers it to an index
    if (has_model_file(index)) return indexed_shards(index);
  }
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const bool hidden = entry.path().filename().string().starts_with('.');
    if (entry.path().extension() == ".safetensors" && !hidden) files.push_back(entry.path());
  }
  if (files.empty()) fail_without_weights(folder);
  std::ranges::sort(files);
  // With no index, only the names can show that a shard is missing.
  std::ranges::copy(numbered_shards(files.back()), std::back_inserter(files));
  const std::set<fs::path> distinct(files.begin(), files.end());
  return {distinct.begin(), distinct.end()};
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
    passes([&] {
      if (file != path && !has_model_file(file)) {
        throw Error(file.string(), "this shard of the model is missing", "download or copy the model again");
      }
      std::ranges::move(read_safetensors(file), std::back_inserter(tensors_));
    });
  }
  for (const Tensor& tensor : tensors_) {
    const Tensor* first = by_name_.emplace(tensor.name, &tensor).first->second;
    if (first == &tensor) continue;
    passes([&] {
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
      !weight_files_.empty() && weight_files_.front().filename().string().starts_with(kStems[1]);
  return std::string(kStems[diffusers ? 1 : 0]);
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

bool Checkpoint::passes(FunctionRef<void()> check) const {
  if (is_being_verified()) return problems_->passes(check);
  check();
  return true;
}

bool Checkpoint::passes(const std::string& module, FunctionRef<void()> check) const {
  return is_being_verified() ? problems_->passes(module, check) : passes(check);
}

}  // namespace bitfold
