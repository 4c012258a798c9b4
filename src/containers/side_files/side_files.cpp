#include "containers/side_files/side_files.h"

#include <algorithm>

#include "base/files/model_file.h"
#include "base/files/sha256.h"
#include "base/files/side_file_names.h"
#include "base/json/json.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "containers/side_files/custom_code.h"

namespace bitfold {
namespace {

/// Nothing for a folder that cannot be listed.
std::set<fs::path> names_in(const fs::path& folder) {
  std::set<fs::path> names;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    names.insert(entry.path().filename());
  }
  return names;
}

std::set<fs::path> module_folders(const fs::path& folder) {
  std::set<fs::path> folders;
  if (const std::optional<JsonView> modules = JsonView::read_if_present(folder / "modules.json")) {
    for (const JsonView& module : modules->items()) folders.insert(module.string_or("path", ""));
  }
  return folders;
}

/// Sorts what is at `path`. A module may hold modules, as a router does: `depth` bounds that.
void sort_below(const fs::path& folder, const fs::path& path, bool in_module, int depth,
                FolderContents& contents) {
  std::error_code ignored;
  if (!fs::is_directory(folder / path, ignored)) {
    const bool travels = in_module ? is_module_file(path) : is_side_file(path);
    return (travels ? contents.side_files : contents.others).push_back(path);
  }
  const size_t side_files = contents.side_files.size();
  const size_t others = contents.others.size();
  if (depth > 0) {
    for (const fs::path& name : names_in(folder / path)) {
      sort_below(folder, path / name, in_module, depth - 1, contents);
    }
  }
  if (contents.side_files.size() > side_files) return;
  contents.others.resize(others);
  contents.others.push_back(path);
}

/// Whether links lead to where the model keeps its files: its folder, the folder that its weights are really
/// in, or the store of the Hub's cache or of git-annex that holds them.
bool stays_in_model(const fs::path& file, const Checkpoint& source) {
  const fs::path target = fs::canonical(source.folder() / file);
  std::set<fs::path> homes = {fs::canonical(source.folder())};
  for (const fs::path& weights : source.weight_files()) homes.insert(fs::canonical(weights).parent_path());
  return std::ranges::any_of(homes, [&](const fs::path& home) {
    const fs::path inside = target.lexically_relative(home);
    if (inside == file || is_side_file(inside) || is_within(target, home / ".git/annex/objects")) return true;
    if (home.filename() == "blobs" && target.parent_path() == home)
      return true;  // the cache may be mounted anywhere
    for (fs::path above = home; above.has_relative_path(); above = above.parent_path()) {
      if (!above.filename().string().starts_with("models--")) continue;
      return is_within(target, above / "blobs") || is_within(target, above.parent_path() / "blobs");
    }
    return false;
  });
}

void require_copyable(const fs::path& file, const Checkpoint& source) {
  constexpr size_t kLongestPointer = 1024;
  const fs::path path = source.folder() / file;
  has_model_file(path);
  if (!stays_in_model(file, source)) {
    throw Error(path.string(), "it is a link that leaves the model, and loaders need the file",
                "if what it leads to may be shared, put a copy in the link's place");
  }
  const File opened(path, File::Mode::Read);
  if (opened.size() <= kLongestPointer) refuse_lfs_pointer(opened.read_all(), path.string());
}

/// Weights, and what is hidden or made anew: nobody would miss them in the output.
bool goes_unsaid(const fs::path& file, const Checkpoint& source) {
  const std::string name = file;
  return name.starts_with('.') || name == kChecksumsFile || name.ends_with(".safetensors.index.json") ||
         std::ranges::count(source.weight_files(), source.folder() / file) > 0;
}

}  // namespace

Audience audience_of(const Checkpoint& model, const fs::path& output) {
  Audience audience;
  // A cache is private whatever it holds, and a folder that holds the output too guards it as well.
  if (const fs::path folder = fs::canonical(model.folder()); !contains(folder.string(), "/models--")) {
    for (fs::path above = folder; !is_within(output, above); above = above.parent_path())
      audience.narrow_to(above);
  }
  audience.narrow_to(model.folder());
  for (const fs::path& file : model.weight_files()) audience.narrow_to(file);
  return audience;
}

FolderContents::FolderContents(const fs::path& folder) {
  constexpr int kModuleDepth = 3;
  const std::set<fs::path> names = names_in(folder);
  const std::set<fs::path> code = custom_code_among(names, folder);
  const std::set<fs::path> modules = module_folders(folder);
  for (const fs::path& name : names) {
    if (code.contains(name)) {
      side_files.push_back(name);
    } else if (name.extension() == ".py" || name.string().starts_with('.')) {
      others.push_back(name);
    } else {
      sort_below(folder, name, modules.contains(name), modules.contains(name) ? kModuleDepth : 1, *this);
    }
  }
}

SideFiles::SideFiles(const Checkpoint& source, const std::vector<std::string>& superseded,
                     const std::optional<fs::path>& calibration)
    : folder_(source.folder()), container_(source.container()) {
  // A lone weights file may lie among anything, so only what is surely a model's own goes with it.
  const bool lone = !fs::is_directory(source.path());
  const FolderContents contents(folder_);
  for (const fs::path& file : contents.side_files) {
    const fs::path path = folder_ / file;
    std::error_code ignored;
    if (lone && (is_document(file) || file.has_parent_path() || file == "modules.json")) continue;
    if (!is_document(file)) {
      require_copyable(file, source);
      copied_.push_back(file);
    } else if (!fs::is_regular_file(path, ignored) || !stays_in_model(file, source)) {
      left_out_.push_back(file.string() + " (a link that leaves the model)");
    } else if (calibration && fs::equivalent(path, *calibration, ignored)) {
      left_out_.push_back(file.string() + " (the calibration text)");
    } else {
      copied_.push_back(file);
    }
  }
  for (const fs::path& file : contents.others) {
    const auto is_or_holds = [&](const fs::path& own) { return *own.begin() == file; };
    if (lone || goes_unsaid(file, source) || std::ranges::any_of(superseded, is_or_holds)) continue;
    left_out_.push_back(file);
  }
}

std::vector<fs::path> SideFiles::with_weights(const Checkpoint& source) const {
  std::vector<fs::path> files = source.weight_files();
  for (const fs::path& file : copied_) {
    if (!is_document(file)) files.push_back(folder_ / file);
  }
  return files;
}

uint64_t SideFiles::bytes() const {
  uint64_t bytes = 0;
  for (const fs::path& file : copied_) bytes += fs::file_size(folder_ / file);
  return bytes;
}

void SideFiles::copy_to(const fs::path& folder) const {
  for (const std::string& name : container_.inner_files()) {
    fs::create_directories((folder / name).parent_path());
    write_json(folder / name, container_.side_json(name)->value());
  }
  for (const fs::path& file : copied_) {
    fs::create_directories((folder / file).parent_path());
    // Not fs::copy_file, which would carry over a read-only source's permissions.
    File(folder / file, File::Mode::Overwrite).write_at(0, MappedFile(folder_ / file).bytes());
  }
}

std::optional<std::string> SideFiles::note() const {
  constexpr size_t kShown = 20;
  if (left_out_.empty()) return std::nullopt;
  return "Left out of the output: " + abridged_list(left_out_, kShown) + ".";
}

}  // namespace bitfold
