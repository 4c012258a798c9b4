// The files of a checkpoint, taken whole: their checksums, and whether loaders could read them.
#include <algorithm>

#include <fmt/core.h>

#include "base/model_file.h"
#include "base/side_file_names.h"
#include "base/strings.h"
#include "base/unsupported.h"
#include "checkpoint/checksums.h"
#include "checkpoint/side_files.h"
#include "formats/registry.h"
#include "jobs/verify_steps.h"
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

}  // namespace

void verify_checksums(const fs::path& path, Problems& problems, Verification& result, Reporter& reporter) {
  const fs::path folder = model_folder(path);
  Checksums listed;
  problems.passes([&] { listed = read_checksums(folder); });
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
      problems.passes([&] { expect_checksum(folder, entry.first, entry.second); });
      ++result.checksum_count;
    }
    progress.advance();
  }
  for (const fs::path& file : files) {
    if (has_hub_checksum(file)) {
      problems.passes([&] { expect_hub_checksum(file, progress); });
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

void passes_or_is_unsupported(Problems& problems, std::vector<std::string>& notes, FunctionRef<void()> load) {
  problems.passes([&] {
    try {
      load();
    } catch (const Unsupported& error) {
      notes.push_back(fmt::format("Not checked: {}.", error.what()));
    }
  });
}

void verify_side_files(const Suspect& suspect, bool runs, std::vector<std::string>& notes) {
  const fs::path& folder = suspect.checkpoint.folder();
  if (!fs::is_directory(suspect.checkpoint.path())) return;
  Problems& problems = suspect.problems;
  const bool readable = problems.passes([&] {
    for (const auto& entry : recorded_side_files(folder).value_or(Checksums{})) {
      if (is_document(entry.first) || !is_side_file(entry.first) || fs::exists(folder / entry.first))
        continue;
      problems.passes([&] {
        throw Error((folder / entry.first).string(), "it was written with the model, but is missing",
                    "copy it from the source");
      });
    }
    for (const fs::path& file : FolderContents(folder).side_files) {
      if (is_document(file)) continue;
      problems.passes([&] {
        if (has_model_file(folder / file) && file.extension() == ".json") JsonView::read(folder / file);
      });
    }
  });
  if (!readable || !runs) return;
  if (fs::exists(folder / "tokenizer.json")) {
    passes_or_is_unsupported(problems, notes, [&] { const Tokenizer tokenizer(folder); });
  }
  passes_or_is_unsupported(problems, notes, [&] {
    if (ChatTemplate::is_in(folder)) const ChatTemplate chat(folder);
  });
}

}  // namespace bitfold
