#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "architectures/model_spec.h"
#include "server/pooling.h"

namespace bitfold::server {

/// What turns a text's hidden states into its embedding: the modules that sentence-transformers lists in
/// modules.json. Without that file, pooling and then normalising.
class EmbeddingModules {
 public:
  static bool are_in(const fs::path& folder);

  /// Throws Unsupported, by name, for a module or a setting that is not implemented.
  EmbeddingModules(const fs::path& folder, const ModelSpec& model);

  const Pooling& pooling() const { return pooling_; }
  /// Before any of it is cut off.
  size_t width() const { return width_; }

  /// Runs the modules that come after pooling. `dimensions` keeps the first so many, and a unit vector stays
  /// one. Without it, the model's own `truncate_dim` applies, which only cuts.
  std::vector<float> finish(std::vector<float> pooled, std::optional<size_t> dimensions) const;

 private:
  void read_modules(const fs::path& folder, const JsonView& list);
  void set_pooling(const fs::path& module_folder);

  Pooling pooling_;
  size_t width_;
  std::vector<std::function<void(std::vector<float>&)>> later_modules_;
  bool ends_normalized_ = true;
  std::optional<size_t> truncate_dim_;
};

}  // namespace bitfold::server
