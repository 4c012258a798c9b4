// A checkpoint's side files against its source's. Other tools save them again in their own spelling, so they
// are compared by what they say.
#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "architectures/families.h"
#include "base/files/side_file_names.h"
#include "base/json/json.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "containers/side_files/checksums.h"
#include "containers/side_files/side_files.h"
#include "jobs/verify/verify_steps.h"

namespace bitfold {
namespace {

/// What compressing or saving a model may change. Tying is judged by the tensors.
constexpr std::array kExplainedKeys = {
    "quantization_config", "quant_config",        "compression_config",   "dtype",
    "torch_dtype",         "tie_word_embeddings", "transformers_weights", "transformers_version",
    "_diffusers_version",  "_name_or_path",       "name_or_path",         "_from_model_config"};

/// Adds the keys at which two objects differ. With `resaved`, a key that only one has is taken for a default
/// that was spelled out or left out.
void find_differences(const Json& ours, const Json& theirs, const std::string& prefix, bool resaved,
                      std::vector<std::string>& keys) {
  // An ordered object is slow to search, and a vocabulary is large.
  std::map<std::string_view, std::array<const Json*, 2>> members;
  for (auto member = ours.begin(); member != ours.end(); ++member) members[member.key()][0] = &*member;
  for (auto member = theirs.begin(); member != theirs.end(); ++member) members[member.key()][1] = &*member;
  for (const auto& [key, values] : members) {
    const auto [our, their] = values;
    if (std::ranges::count(kExplainedKeys, key) > 0) continue;
    if (our == nullptr || their == nullptr) {
      if (!resaved) keys.push_back(prefix + std::string(key));
    } else if (our->is_object() && their->is_object()) {
      find_differences(*our, *their, fmt::format("{}{}.", prefix, key), resaved, keys);
    } else if (*our != *their && dump_json(*our) != dump_json(*their)) {  // NaN is not equal to itself
      keys.push_back(prefix + std::string(key));
    }
  }
}

[[noreturn]] void fail(const fs::path& file, std::string_view cause) {
  throw Error(file.string(), cause, "copy it from the source, or " + std::string(kOtherSourceFix));
}

void expect_same(const fs::path& ours, const fs::path& theirs, bool resaved) {
  if (std::ranges::equal(MappedFile(ours).bytes(), MappedFile(theirs).bytes())) return;
  if (ours.extension() != ".json") fail(ours, "it differs from the source's");
  const JsonView our = JsonView::read(ours);
  const JsonView their = JsonView::read(theirs);
  if (!our.is_object() || !their.is_object()) {
    if (our.value() != their.value()) fail(ours, "it differs from the source's");
    return;
  }
  std::vector<std::string> keys;
  find_differences(our.value(), their.value(), "", resaved, keys);
  if (!keys.empty()) fail(ours, "it differs from the source's in " + abridged_list(keys));
}

/// Catches what a key that only one config has, or has in another spelling, changes in a model that runs.
void expect_same_decoder(const Checkpoint& checkpoint, const Checkpoint& source) {
  bool is_same = true;
  if (checkpoint.config() && source.config())
    Problems().check([&] { is_same = describe_same_model(*checkpoint.config(), *source.config()); });
  if (!is_same) fail(checkpoint.folder() / "config.json", "it describes another model than the source's");
}

}  // namespace

void verify_side_files_against(const Verified& verified, const Checkpoint& source,
                               std::vector<std::string>& notes) {
  const Checkpoint& checkpoint = verified.checkpoint;
  if (!fs::is_directory(checkpoint.path()) || !fs::is_directory(source.path())) return;
  const bool resaved = !recorded_side_files(checkpoint.folder());
  std::vector<std::string> absent;
  bool same_config = true;
  for (const fs::path& file : FolderContents(source.folder()).side_files) {
    if (is_document(file)) continue;
    const fs::path ours = checkpoint.folder() / file;
    // Other tools save the model without its tokenizer.
    if (resaved && !fs::exists(ours)) {
      absent.push_back(file);
    } else if (!verified.problems.check([&] {
                 if (!fs::exists(ours)) fail(ours, "it is in the source, but missing here");
                 expect_same(ours, source.folder() / file, resaved);
               })) {
      same_config &= file != "config.json";
    }
  }
  for (const fs::path& file : FolderContents(checkpoint.folder()).side_files) {
    if (resaved || is_document(file) || file == "config.json" || fs::exists(source.folder() / file)) continue;
    verified.problems.check([&] {
      throw Error((checkpoint.folder() / file).string(), "loaders read it, but the source has no such file",
                  "remove it, or " + std::string(kOtherSourceFix));
    });
  }
  if (same_config) verified.problems.check([&] { expect_same_decoder(checkpoint, source); });
  if (!absent.empty()) notes.push_back("It lacks files that the source has: " + abridged_list(absent) + ".");
}

}  // namespace bitfold
