#pragma once

#include <string>

#include "formats/encoder.h"

namespace bitfold {

/// The finished modules of a long job, one file each, in a hidden folder beside its output.
///
/// A module is there whole or not at all. So a job that died resumes by skipping what is there, and several
/// processes can fill one store with no further coordination. Jobs with different keys have different stores,
/// so a mistyped rerun costs nothing.
class ModuleStore {
 public:
  /// `key` is a digest of all that the modules depend on.
  ModuleStore(const fs::path& output, const std::string& key, const Plan& plan);

  const fs::path& folder() const { return folder_; }
  void create() const;
  bool exists() const { return fs::exists(folder_); }
  /// Those of every job that was making `output`, once that is made.
  static void remove_all(const fs::path& output);

  bool has(size_t module) const { return fs::exists(tensors_path(module)); }
  /// How much more it will hold when every module is there.
  uint64_t missing_bytes() const;

  /// Returns what `encode` does.
  ModuleOutcome save(size_t module, FunctionRef<ModuleOutcome(const TensorWriter&)> encode) const;
  ModuleOutcome copy_to(size_t module, const TensorWriter& writer) const;

 private:
  fs::path tensors_path(size_t module) const { return folder_ / (std::to_string(module) + ".safetensors"); }
  fs::path outcome_path(size_t module) const { return folder_ / (std::to_string(module) + ".json"); }

  fs::path folder_;
  const Plan& plan_;
};

}  // namespace bitfold
