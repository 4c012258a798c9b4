#include "checkpoint/side_files.h"

#include <algorithm>
#include <array>

#include <fcntl.h>

#include "base/strings.h"

namespace bitfold {
namespace {

constexpr std::array kSideFiles = {"*.json", "*.jinja", "*.txt",       "*.model", "*.tiktoken",
                                   "*.py",   "*.md",    "LICEN[SC]E*", "NOTICE*"};

// A lone weights file may lie among anything, so only what is surely a model's own goes with it.
constexpr std::array kSideFilesOfLoneWeights = {"config.json",       "generation_config.json",
                                                "tokenizer*",        "special_tokens_map.json",
                                                "added_tokens.json", "vocab.json",
                                                "merges.txt",        "chat_template.*"};

constexpr std::array kSideFolders = {"additional_chat_templates", "[0-9]_Pooling"};

bool matches_any(std::span<const char* const> patterns, const std::string& name) {
  return std::ranges::any_of(patterns, [&](const char* pattern) { return glob_match(pattern, name); });
}

// Not fs::copy_file, which would carry over a read-only source's permissions.
void copy_contents(const fs::path& from, const fs::path& to) {
  File(to, O_WRONLY | O_CREAT | O_TRUNC).write_at(0, MappedFile(from).bytes());
}

void add_matching(const Checkpoint& source, const fs::path& subfolder, std::span<const char* const> patterns,
                  std::vector<fs::path>& files) {
  for (const fs::directory_entry& entry : fs::directory_iterator(source.folder() / subfolder)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with('.') || name.ends_with(".index.json")) continue;
    if (entry.is_regular_file() && matches_any(patterns, name)) files.push_back(subfolder / name);
  }
}

/// Relative to the source's folder.
std::vector<fs::path> side_files(const Checkpoint& source) {
  std::vector<fs::path> files;
  if (!fs::is_directory(source.path())) {
    add_matching(source, {}, kSideFilesOfLoneWeights, files);
    return files;
  }
  add_matching(source, {}, kSideFiles, files);
  for (const fs::directory_entry& entry : fs::directory_iterator(source.folder())) {
    const std::string name = entry.path().filename().string();
    if (entry.is_directory() && matches_any(kSideFolders, name))
      add_matching(source, name, kSideFiles, files);
  }
  return files;
}

}  // namespace

uint64_t side_file_bytes(const Checkpoint& source) {
  uint64_t bytes = 0;
  for (const fs::path& file : side_files(source)) bytes += fs::file_size(source.folder() / file);
  return bytes;
}

void copy_side_files(const Checkpoint& source, const fs::path& folder,
                     const std::vector<std::string>& left_out) {
  for (const fs::path& file : side_files(source)) {
    if (std::ranges::count(left_out, file.string()) > 0) continue;
    fs::create_directories((folder / file).parent_path());
    copy_contents(source.folder() / file, folder / file);
  }
}

}  // namespace bitfold
