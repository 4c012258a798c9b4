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

void copy_matching(const fs::path& from, const fs::path& to, std::span<const char* const> patterns,
                   const std::vector<std::string>& left_out) {
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const std::string name = entry.path().filename().string();
    if (name.starts_with('.') || name.ends_with(".index.json") || std::ranges::count(left_out, name) > 0) {
      continue;
    }
    if (entry.is_regular_file() && matches_any(patterns, name)) copy_contents(entry.path(), to / name);
  }
}

}  // namespace

void copy_side_files(const Checkpoint& source, const fs::path& folder,
                     const std::vector<std::string>& left_out) {
  if (!fs::is_directory(source.path())) {
    return copy_matching(source.folder(), folder, kSideFilesOfLoneWeights, left_out);
  }
  copy_matching(source.folder(), folder, kSideFiles, left_out);
  for (const fs::directory_entry& entry : fs::directory_iterator(source.folder())) {
    const std::string name = entry.path().filename().string();
    if (!entry.is_directory() || !matches_any(kSideFolders, name)) continue;
    fs::create_directory(folder / name);
    copy_matching(entry.path(), folder / name, kSideFiles, {});
  }
}

}  // namespace bitfold
