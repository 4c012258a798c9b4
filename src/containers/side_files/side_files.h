#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/os/audience.h"
#include "containers/checkpoint.h"

namespace bitfold {

/// Those who may read all of the model's weights.
Audience audience_of(const Checkpoint& model, const fs::path& output);

/// What a model's folder holds, by relative path and in order.
struct FolderContents {
  explicit FolderContents(const fs::path& folder);

  /// What base/files/side_file_names.h allows, but of Python files only the model's own code, and also what
  /// that code and modules.json call for.
  std::vector<fs::path> side_files;
  /// All else, the weights included. A folder with no side file in it stands for its contents.
  std::vector<fs::path> others;
};

/// What travels with a model's weights into a checkpoint that is made from them.
class SideFiles {
 public:
  /// `superseded` are files that describe a format. `calibration` is never copied for being a document.
  /// Throws if a file that loaders read cannot be taken along.
  SideFiles(const Checkpoint& source, const std::vector<std::string>& superseded,
            const std::optional<fs::path>& calibration);

  /// Relative to the source's folder.
  const std::vector<fs::path>& copied() const { return copied_; }
  /// Whole paths of all that makes the model. Documents are left out, since an owner may well edit one while
  /// a long job runs.
  std::vector<fs::path> with_weights(const Checkpoint& source) const;
  uint64_t bytes() const;
  void copy_to(const fs::path& folder) const;

  /// A sentence that names what stays behind, if anything does.
  std::optional<std::string> note() const;

 private:
  fs::path folder_;
  const Container& container_;
  std::vector<fs::path> copied_;
  std::vector<std::string> left_out_;
};

}  // namespace bitfold
