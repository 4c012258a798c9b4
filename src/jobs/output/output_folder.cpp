#include "jobs/output/output_folder.h"

#include <algorithm>
#include <array>
#include <set>

#include <fmt/core.h>

#include "base/files/model_file.h"
#include "base/files/weight_files.h"
#include "base/json/json.h"
#include "base/strings.h"
#include "containers/side_files/checksums.h"
#include "formats/config_keys.h"
#include "formats/registry.h"

namespace bitfold {
namespace {

/// Tells the files of a checkpoint from those that its owner has added or edited.
class OldCheckpoint {
 public:
  explicit OldCheckpoint(fs::path folder)
      : folder_(std::move(folder)), listed_(read_checksums(folder_)), record_(recorded_side_files(folder_)) {
    if (record_) return;
    for (const fs::path& file : FolderContents(folder_).side_files) usual_.insert(file);
    for (const std::string& file : format_side_files()) usual_.insert(file);
  }

  bool has_weights() const {
    return std::ranges::any_of(fs::directory_iterator(folder_), [&](const fs::directory_entry& entry) {
      return is_weights(entry.path().filename());
    });
  }

  /// Stops after a few, since the folder may be anything.
  std::vector<std::string> users_files() const {
    constexpr size_t kEnough = 4;
    std::vector<std::string> names;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder_)) {
      const fs::path file = entry.path().lexically_relative(folder_);
      if (entry.is_symlink() || !(entry.is_directory() || (entry.is_regular_file() && owns(file)))) {
        names.push_back(file);
      }
      if (names.size() == kEnough) break;
    }
    std::ranges::sort(names);
    return names;
  }

 private:
  bool is_weights(const fs::path& file) const {
    constexpr std::array kUsualNames = {"*model.safetensors", "*model-[0-9]*-of-[0-9]*.safetensors"};
    if (file.extension() != ".safetensors") return false;
    if (record_) return listed_.contains(file);
    const std::string name = file;
    return (name.starts_with("model") || name.starts_with("diffusion_pytorch_model")) &&
           !file.has_parent_path() &&
           std::ranges::any_of(kUsualNames, [&](const char* usual) { return glob_match(usual, name); });
  }

  bool owns(const fs::path& file) const {
    if (is_weights(file) || file == kChecksumsFile || file == ".gitattributes" || file == ".DS_Store")
      return true;
    const Checksums& written = record_ ? *record_ : listed_;
    const auto entry = written.find(file);
    const bool is_known =
        record_ ? entry != written.end()
                : usual_.contains(file) || file.string().ends_with("model.safetensors.index.json");
    return is_known && (entry == written.end() || entry->second == sha256_of_file(folder_ / file));
  }

  fs::path folder_;
  Checksums listed_;
  /// Where there is none, names are all that there is to go by.
  std::optional<Checksums> record_;
  std::set<fs::path> usual_;
};

}  // namespace

std::vector<fs::path> OutputFolder::Inputs::paths() const {
  std::vector<fs::path> paths;
  for (const auto& input : {calibration, manifest}) {
    if (input) paths.push_back(*input);
  }
  return paths;
}

OutputFolder::OutputFolder(Destination destination, const Checkpoint& source, Inputs inputs)
    : destination_(std::move(destination)),
      source_(source),
      inputs_(std::move(inputs)),
      side_files_(source, format_side_files(), inputs_.calibration),
      watch_(side_files_.with_weights(source)) {}

void OutputFolder::require_usable(uint64_t bytes) const {
  constexpr uint64_t kRoomForManifests = 1'000'000;
  destination_.require_vacant();
  const fs::path source = fs::canonical(source_.path());
  if (is_within(source, destination_.path()) || is_within(destination_.path(), source)) {
    destination_.fail("it overlaps the source, which is never written to",
                      "choose a folder outside " + source_.path().string());
  }
  if (is_within(fs::current_path(), destination_.path())) {
    destination_.fail("replacing it would delete the current folder", "name a new folder");
  }
  std::vector<fs::path> inputs = side_files_.with_weights(source_);
  std::ranges::copy(inputs_.paths(), std::back_inserter(inputs));
  destination_.require_writable(inputs);
  require_replaceable();
  destination_.require_room(bytes + side_files_.bytes() + kRoomForManifests);
}

const fs::path& OutputFolder::begin() {
  const fs::path& draft = staging_.emplace(destination_.path()).path();
  fs::create_directory(draft);
  side_files_.copy_to(draft);
  edit_config(draft, [](Json& config) {
    config.erase(kWeightsNameKey);  // the output's weights have the usual names
    const auto name = config.find("_name_or_path");
    if (name != config.end() && name->is_string() && fs::path(name->get<std::string>()).is_absolute())
      config.erase(name);
  });
  return draft;
}

void OutputFolder::commit(Reporter& reporter) {
  write_checksums(staging_->path(), reporter);
  require_same_source();
  require_replaceable();  // again, since the work may have taken hours
  set_permissions();
  staging_->commit();
}

void OutputFolder::require_replaceable() const {
  destination_.require_vacant();
  if (!destination_.exists()) return;
  constexpr std::string_view kFix =
      "choose another name: --force replaces only a checkpoint or an empty folder";
  if (!fs::is_directory(destination_.path())) destination_.fail("it is a file", kFix);
  if (fs::is_empty(destination_.path())) return;
  const OldCheckpoint old(destination_.path());
  if (!old.has_weights()) destination_.fail("it is a folder that holds no checkpoint", kFix);
  if (const std::vector<std::string> files = old.users_files(); !files.empty()) {
    destination_.fail(
        fmt::format("replacing it would delete files that were added or edited, such as {}", join(files)),
        "move or delete those first, or choose another name");
  }
}

void OutputFolder::set_permissions() const {
  const fs::path& draft = staging_->path();
  const fs::path& old = destination_.path();
  const Audience audience = audience_of(source_, old);
  Audience of_weights = audience;
  std::error_code none;
  for (const fs::directory_entry& entry : fs::directory_iterator(old, none)) {
    if (entry.path().extension() == ".safetensors") of_weights.narrow_to(entry.path());
  }
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(draft)) {
    const fs::path file = entry.path().lexically_relative(draft);
    Audience(file.extension() == ".safetensors" ? of_weights : audience)
        .narrow_to(source_.folder() / file)
        .narrow_to(old / file)
        .restrict(entry.path());
  }
  destination_.exists() ? copy_permissions(old, draft) : audience.restrict(draft);
}

}  // namespace bitfold
