#include "base/files/weight_files.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "base/files/model_file.h"
#include "base/json/json_view.h"
#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

constexpr size_t kMaxShards = 10'000;
constexpr std::string_view kExtension = ".safetensors";
constexpr std::string_view kIndexExtension = ".safetensors.index.json";
constexpr std::string_view kCopyAgain = "download or copy the model again";

std::string inner_path(const JsonView& entry) {
  std::string_view path = entry.string();
  if (path.starts_with("./")) path.remove_prefix(2);
  if (!is_inner_path(path)) entry.fail("names a file outside the folder", "check where the model came from");
  return std::string(path);
}

/// Only the file names are taken from an index: some converters leave its list of tensors stale.
FileNames files_behind(const fs::path& folder, const std::string& entry_point) {
  if (entry_point.ends_with(kExtension)) return {entry_point};
  const fs::path index = folder / entry_point;
  if (!has_model_file(index)) throw Error(index.string(), "this index of the model is missing", kCopyAgain);
  const JsonView weight_map = JsonView::read(index).at("weight_map");
  FileNames shards;
  for (const auto& [tensor, entry] : weight_map.members()) shards.insert(inner_path(entry));
  if (shards.empty() || shards.size() > kMaxShards) {
    weight_map.fail(fmt::format("should name from 1 to {} files", kMaxShards), kCopyAgain);
  }
  return shards;
}

/// A name such as "model-00002-of-00003.safetensors", without the shard's own number.
struct ShardName {
  static constexpr size_t kDigits = 5;

  std::string before;
  std::string after;
  int64_t count;

  static std::optional<ShardName> parse(const std::string& name) {
    constexpr std::string_view kOf = "-of-";
    const size_t of = name.rfind(kOf);
    if (of == name.npos || of <= kDigits) return std::nullopt;
    const size_t number = of - kDigits;
    if (!glob_match("-[0-9][0-9][0-9][0-9][0-9]-of-0[0-9][0-9][0-9][0-9].*", name.substr(number - 1))) {
      return std::nullopt;
    }
    return ShardName{name.substr(0, number), name.substr(of),
                     *parse_integer(name.substr(of + kOf.size(), kDigits))};
  }

  std::string numbered(int64_t number) const { return fmt::format("{}{:05}{}", before, number, after); }
};

/// Sets of files that belong together, by a pattern for their names: numbered shards, or one file.
using Series = std::map<std::string, FileNames>;

Series group_into_series(const FileNames& files) {
  Series series;
  for (const std::string& file : files) {
    if (!file.ends_with(kExtension) || file.starts_with('.') || contains(file, "/")) continue;
    const std::optional<ShardName> shard = ShardName::parse(file);
    FileNames& members = series[shard ? shard->before + '*' + shard->after : file];
    // With no index, only the names can show that a shard is missing. Those who count from 0 disagree on
    // where it ends.
    if (shard && members.empty() && !files.contains(shard->numbered(0))) {
      for (int64_t number = 1; number <= shard->count; ++number) members.insert(shard->numbered(number));
    }
    members.insert(file);
  }
  return series;
}

std::vector<std::string> names_matching(const Series& series, const std::string& pattern) {
  std::vector<std::string> names;
  for (const auto& [name, files] : series) {
    if (glob_match(pattern + std::string(kExtension), name)) names.push_back(name);
  }
  return names;
}

/// For a folder that transformers would not load as it is: the likeliest series, or else every file.
FileNames guess_weights(std::string_view model, const FileNames& files) {
  const Series series = group_into_series(files);
  for (const std::string_view stem : {kWeightStems[0], kWeightStems[1], std::string_view("consolidated")}) {
    // Shards, one file, then variants such as model.fp16.safetensors, with their shards named either way.
    for (const char* rest : {"-[*]-of-?????", "", ".[!0-9]*", "-[*]-of-?????.*"}) {
      const std::vector<std::string> rivals = names_matching(series, std::string(stem) + rest);
      if (rivals.size() == 1) return series.at(rivals.front());
      if (rivals.empty()) continue;
      throw Error(model, fmt::format("it has several sets of weights ({})", abridged_list(rivals)),
                  "name a folder that holds only the one that you mean");
    }
  }
  const std::vector<std::string> sharded = names_matching(series, "*-[*]-of-*");
  if (sharded.size() == 1) return series.at(sharded.front());

  FileNames all;
  for (const auto& [name, members] : series) all.insert(members.begin(), members.end());
  if (!all.empty() &&
      (files.contains("pytorch_model.bin") || files.contains("pytorch_model.bin.index.json"))) {
    throw Error(
        model,
        fmt::format("its weights are in pytorch_model.bin, and {} may be something else", *all.begin()),
        "load it with transformers and call save_pretrained to convert it, or name the file itself");
  }
  return all;
}

/// transformers applies an adapter that it finds, so neither the base model nor the adapter is the model.
void refuse_adapter(std::string_view model, const FileNames& files, const FileNames& weights) {
  const std::string adapter = "adapter_model.safetensors";
  const bool has_config = files.contains("adapter_config.json");
  const bool has_adapter = files.contains(adapter) || files.contains("adapter_model.bin");
  const bool is_alone = weights.contains(adapter) || (weights.empty() && has_adapter);
  if (!is_alone && !(has_config && has_adapter)) return;
  throw Error(model,
              is_alone ? "it is a PEFT adapter, not a whole model"
                       : "it holds a PEFT adapter, which changes the weights beside it",
              "merge it into its base model with PEFT's merge_and_unload, and save that to a new folder");
}

}  // namespace

FileNames names_in(const fs::path& folder) {
  std::error_code error;
  FileNames names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error))
    names.insert(entry.path().filename());
  if (error) throw_file_error(folder, "list", error.value());
  return names;
}

std::optional<std::string> find_entry_point(const fs::path& folder, const FileNames& files) {
  const std::optional<JsonView> config = JsonView::read_if_present(folder / "config.json");
  if (const auto named = config && config->is_object() ? config->find(kWeightsNameKey) : std::nullopt) {
    std::string path = inner_path(*named);
    if (!path.ends_with(kExtension) && !path.ends_with(kIndexExtension)) {
      named->fail(fmt::format("names {}, which is neither safetensors nor their index", path),
                  "convert the weights to safetensors");
    }
    if (!files.contains(path) && !has_model_file(folder / path)) {
      named->fail(fmt::format("names {}, which is missing", path),
                  "restore that file, or remove the key if the weights were renamed");
    }
    return path;
  }
  for (const std::string_view stem : kWeightStems) {
    // Saving a model as one file may leave an earlier index behind.
    for (const std::string_view extension : {kExtension, kIndexExtension}) {
      std::string name = fmt::format("{}{}", stem, extension);
      if (files.contains(name)) return name;
    }
  }
  return std::nullopt;
}

FileNames choose_weight_files(std::string_view model, const fs::path& folder, const FileNames& files) {
  const std::optional<std::string> entry = find_entry_point(folder, files);
  FileNames weights = entry ? files_behind(folder, *entry) : guess_weights(model, files);
  refuse_adapter(model, files, weights);
  return weights;
}

bool is_inner_path(std::string_view path) {
  const auto is_name = [](std::string_view part) { return !part.empty() && part != "." && part != ".."; };
  return !path.empty() && path.find('\0') == path.npos && std::ranges::all_of(split(path, '/'), is_name);
}

}  // namespace bitfold
