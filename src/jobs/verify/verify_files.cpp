// The files of a checkpoint, taken whole: their checksums, and whether loaders could read them.
#include <algorithm>

#include <fmt/core.h>

#include "base/files/model_file.h"
#include "base/files/side_file_names.h"
#include "base/json/json.h"
#include "base/strings.h"
#include "base/unsupported.h"
#include "containers/container.h"
#include "containers/side_files/checksums.h"
#include "containers/side_files/side_files.h"
#include "engine/generation_settings.h"
#include "formats/registry.h"
#include "jobs/verify/verify_steps.h"
#include "text/chat_template.h"

namespace bitfold {
namespace {

/// A publisher's list also covers files that a download may pass over, such as the weights in other formats.
bool is_spare(const fs::path& folder, const fs::path& file) {
  std::error_code ignored;
  return !fs::exists(fs::symlink_status(folder / file, ignored)) && file.is_relative() &&
         std::ranges::count(file, "..") == 0 && !is_side_file(file) &&
         std::ranges::count(format_side_files(), file.string()) == 0;
}

/// People edit a config or a tokenizer, but a manifest is as much a part of the weights as their scales are.
void check_recorded_files(const fs::path& folder, Problems& problems, std::vector<std::string>& notes) {
  std::vector<std::string> edited;
  for (const auto& entry : recorded_side_files(folder).value_or(Checksums{})) {
    const fs::path file = folder / entry.first;
    const bool is_manifest = std::ranges::count(format_side_files(), entry.first) > 0;
    if (!is_manifest && (is_document(entry.first) || !is_side_file(entry.first))) continue;
    problems.check([&] {
      if (!has_model_file(file)) {
        throw Error(file.string(), "it was written with the model, but is missing",
                    is_manifest ? "download or compress the model again" : "copy it from the source");
      }
      if (is_manifest) return expect_checksum(folder, entry.first, entry.second);
      if (sha256_of_file(file) != entry.second) edited.push_back(entry.first);
    });
  }
  if (!edited.empty()) notes.push_back("Edited since it was written: " + abridged_list(edited) + ".");
}

void expect_readable(const fs::path& folder, const fs::path& name) {
  const fs::path file = folder / name;
  if (!has_model_file(file)) return;
  bool is_empty = file.extension() == ".jinja" && trim(read_text(file)).empty();
  if (file.extension() == ".json") {
    const JsonView json = JsonView::read(file);
    const bool must_say_something = name == "config.json" || name == "tokenizer.json" || name == "vocab.json";
    is_empty = must_say_something && json.is_object() && json.value().empty();
  }
  if (is_empty) throw Error(file.string(), "it is empty", "copy it from the source");
}

}  // namespace

void verify_checksums(const fs::path& path, Problems& problems, Verification& result, Reporter& reporter) {
  const fs::path folder = model_folder(path);
  Checksums listed;
  problems.check([&] { listed = read_checksums(folder); });
  std::vector<fs::path> files = {path};
  if (fs::is_directory(path)) {
    std::error_code ignored;
    files.assign(fs::directory_iterator(folder), {});
    for (const fs::path& entry : std::vector(files)) {
      files.insert(files.end(), fs::directory_iterator(entry, ignored), {});
    }
  } else {
    std::erase_if(listed, [&](const auto& entry) { return entry.first != path.filename().string(); });
  }

  Progress progress(reporter, "hashing", listed.size() + files.size());
  std::vector<std::string> spare;
  for (const auto& entry : listed) {
    if (is_spare(folder, entry.first)) {
      spare.push_back(entry.first);
    } else {
      problems.check([&] { expect_checksum(folder, entry.first, entry.second); });
      ++result.checksum_count;
    }
    progress.advance();
  }
  for (const fs::path& file : files) {
    if (has_hub_checksum(file)) {
      problems.check([&] { expect_hub_checksum(file, progress); });
      ++result.checksum_count;
    }
    progress.advance();
  }
  if (!spare.empty()) {
    result.notes.push_back(
        fmt::format("{} also lists files that are not here, and that the model does not need: {}.",
                    kChecksumsFile, abridged_list(spare)));
  }
  if (result.checksum_count == 0) {
    result.notes.emplace_back("It has no checksums, so only --source would show a changed value.");
  }
}

void check_unless_unsupported(Problems& problems, std::vector<std::string>& notes, FunctionRef<void()> load) {
  problems.check([&] {
    try {
      load();
    } catch (const Unsupported& error) {
      notes.push_back(fmt::format("Not checked: {}.", error.what()));
    }
  });
}

void verify_side_files(const Verified& verified, bool runs, std::vector<std::string>& notes) {
  const fs::path& folder = verified.checkpoint.folder();
  if (folder != verified.checkpoint.path()) return;  // a lone file of weights
  Problems& problems = verified.problems;
  const bool readable = problems.check([&] {
    check_recorded_files(folder, problems, notes);
    for (const fs::path& file : FolderContents(folder).side_files) {
      if (!is_document(file)) problems.check([&] { expect_readable(folder, file); });
    }
  });
  if (!readable || !runs) return;
  if (has_side_file(folder, "tokenizer.json")) {
    check_unless_unsupported(problems, notes, [&] {
      const Tokenizer tokenizer(folder);
      default_generation(folder, &tokenizer);
    });
  }
  check_unless_unsupported(problems, notes, [&] {
    if (ChatTemplate::is_in(folder)) const ChatTemplate chat(folder);
  });
}

}  // namespace bitfold
