#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "base/json/json_view.h"
#include "containers/container.h"

namespace bitfold {

class Problems;

/// A model's tensors and config, from whichever container holds them. Opening reads headers only.
class Checkpoint {
 public:
  /// With `problems`, it is opened to be verified: see `check`.
  explicit Checkpoint(const fs::path& path, Problems* problems = nullptr);
  Checkpoint(const Checkpoint&) = delete;
  Checkpoint& operator=(const Checkpoint&) = delete;

  /// As it was opened: the folder or the file.
  const fs::path& path() const { return path_; }
  const Container& container() const { return *container_; }
  /// As `Container::folder`.
  const fs::path& folder() const { return folder_; }
  const std::vector<fs::path>& weight_files() const { return weight_files_; }
  uint64_t weight_file_bytes() const;
  /// What this model's loaders expect the weights to be called: "model" or
  /// "diffusion_pytorch_model".
  std::string weights_stem() const;

  /// File by file, in storage order. Experts are not stacked, and FP8 and MXFP4 appear as dense floats.
  const std::vector<Tensor>& tensors() const { return tensors_; }
  const Tensor* find(std::string_view name) const;
  const Tensor& at(std::string_view name) const;

  /// Whether a file has this tensor, under whatever name it appears.
  bool stores(std::string_view name) const { return stored_names_.contains(name); }
  /// "fp8" or "mxfp4", if the model is decoded from that. `config` then says nothing of it.
  const std::string& narrow_type() const { return narrow_type_; }
  /// As `text_type_of`, and empty with no config.
  std::string text_type() const;

  /// config.json, if there is one.
  const std::optional<JsonView>& config() const { return config_; }
  std::optional<JsonView> side_json(std::string_view file_name) const;

  /// Runs a check that its caller can go on without. A failure is thrown as usual, unless the checkpoint is
  /// being verified: then it is recorded, and the result is false. So reading and verifying share rules.
  bool check(FunctionRef<void()> rule) const;
  /// The same for the tensors of one module, which a reader leaves out if they fail.
  bool check(const std::string& module, FunctionRef<void()> rule) const;
  bool is_being_verified() const { return problems_ != nullptr; }

 private:
  void decode_narrow_floats();

  Problems* problems_;
  fs::path path_;
  std::unique_ptr<const Container> container_;
  fs::path folder_;
  std::vector<fs::path> weight_files_;
  std::vector<Tensor> tensors_;
  std::map<std::string_view, const Tensor*> by_name_;
  std::set<std::string, std::less<>> stored_names_;
  std::optional<JsonView> config_;
  std::string narrow_type_;
};

}  // namespace bitfold
