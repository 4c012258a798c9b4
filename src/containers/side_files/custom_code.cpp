#include "containers/side_files/custom_code.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <vector>

#include "base/strings.h"

namespace bitfold {
namespace {

constexpr std::array kConfigsThatNameCode = {"config.json", "tokenizer_config.json", "*processor_config.json",
                                             "modules.json"};
constexpr std::array kUsualModules = {"__init__.py",       "configuration_*.py", "modeling_*.py",
                                      "tokenization_*.py", "*processing_*.py",   "feature_extraction_*.py"};
constexpr std::array kVocabularies = {"*.model", "*.spm", "*.bpe", "*vocab*.txt", "*vocab*.json"};

bool matches(const fs::path& file, std::span<const char* const> patterns) {
  return std::ranges::any_of(patterns, [&](const char* pattern) { return glob_match(pattern, file); });
}

/// Empty for anything that could not be code or a config.
std::string contents_of(const fs::path& file) {
  constexpr uint64_t kLargest = 16'000'000;
  std::error_code unreadable;
  return fs::file_size(file, unreadable) <= kLargest ? File(file, File::Mode::Read).read_all() : "";
}

/// Every name in an import statement, which is more than the modules but misses none.
std::set<std::string> imported_names(const std::string& code) {
  std::set<std::string> names;
  for (const std::string_view line : split(code, '\n')) {
    std::string statement(trim(line));
    if (!statement.starts_with("import ") && !statement.starts_with("from ")) continue;
    std::ranges::replace_if(statement, [](unsigned char c) { return std::isalnum(c) == 0 && c != '_'; }, ' ');
    for (const std::string_view name : split(statement, ' ')) names.emplace(name);
  }
  return names;
}

}  // namespace

std::set<fs::path> custom_code_among(const std::set<fs::path>& files, const fs::path& folder) {
  std::string configs;
  for (const fs::path& file : files) {
    if (matches(file, kConfigsThatNameCode)) configs += contents_of(folder / file);
  }
  std::set<fs::path> code;
  std::vector<fs::path> unread;
  const auto take = [&](const fs::path& file) {
    if (files.contains(file) && code.insert(file).second) unread.push_back(file);
  };
  for (const fs::path& file : files) {
    if (file.extension() != ".py") continue;
    // A class is named as "module.Class", or as "org/repo--module.Class".
    const std::string module = file.stem().string() + '.';
    const bool named = contains(configs, '"' + module) || contains(configs, "--" + module);
    if (named || matches(file, kUsualModules)) take(file);
  }

  while (!unread.empty()) {
    const std::string text = contents_of(folder / unread.back());
    unread.pop_back();
    for (const std::string& name : imported_names(text)) take(name + ".py");
    for (const fs::path& file : files) {
      if (matches(file, kVocabularies) && contains(text, file.string())) code.insert(file);
    }
  }
  return code;
}

}  // namespace bitfold
