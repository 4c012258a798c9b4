#include "base/files/gguf_names.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

constexpr std::string_view kSplitEnding = "-00001-of-00002.gguf";

bool is_part(const std::string& name) {
  return glob_match("*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].gguf", name);
}

/// In lower case, with no folder, numbering or extension.
std::string stem_of(const std::string& name) {
  return ascii_lower(
      fs::path(is_part(name) ? name.substr(0, name.size() - kSplitEnding.size()) + ".gguf" : name)
          .stem()
          .string());
}

}  // namespace

std::vector<std::string> parts_of_split(const std::string& name) {
  const int64_t count = is_part(name) ? *parse_integer(name.substr(name.size() - 10, 5)) : 0;
  if (count == 0) return {name};
  std::vector<std::string> parts;
  for (int64_t part = 1; part <= count; ++part) {
    parts.push_back(fmt::format("{}-{:05}-of-{:05}.gguf", name.substr(0, name.size() - kSplitEnding.size()),
                                part, count));
  }
  return parts;
}

std::vector<std::string> choose_gguf_files(const std::string& model, const FileNames& names,
                                           const std::string& wanted) {
  const std::string type = ascii_lower(wanted);
  FileNames models;
  FileNames matches;
  for (const std::string& name : names) {
    if (!name.ends_with(".gguf")) continue;
    const std::string stem = stem_of(name);
    if (contains(stem, "mmproj") || contains(stem, "imatrix")) continue;  // a vision tower, or statistics
    const std::string first = is_part(name) ? name.substr(0, name.size() - kSplitEnding.size()) + "-00001" +
                                                  name.substr(name.size() - 14)
                                            : name;
    models.insert(first);
    if (name == wanted || stem == type || stem.ends_with('-' + type) || stem.ends_with('.' + type))
      matches.insert(first);
  }
  if (models.empty()) throw Error(model, "it has no GGUF files", "leave out the colon and what follows it");
  if (matches.size() != 1) {
    const FileNames& choices = matches.empty() ? models : matches;
    throw Error(
        model, fmt::format("{} of its GGUF files is {}", matches.empty() ? "none" : "more than one", wanted),
        printable("after the colon, name one of: " + abridged_list({choices.begin(), choices.end()}, 30)));
  }
  std::vector<std::string> parts = parts_of_split(*matches.begin());
  const auto missing =
      std::ranges::find_if_not(parts, [&](const std::string& part) { return names.contains(part); });
  if (missing != parts.end()) throw Error(model, printable("it lacks " + *missing), "try another revision");
  return parts;
}

}  // namespace bitfold
